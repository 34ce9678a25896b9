/* Runs any exported model on raw files, and times it.
 *
 *     tunewell export model.tw -o out
 *     cc -O2 -I out examples/run_model.c out/model.o -lm -lpthread -o run_model
 *     ./run_model out/model.weights THREADS RUNS ids.bin:1x128 mask.bin:1x128
 *
 * Each input is a file as NumPy's tofile() writes it, and its shape. Output N goes to outputN.bin.
 */
#define _POSIX_C_SOURCE 200809L
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "model.h"

static void fail(const char *what, const char *why) {
    fprintf(stderr, "error: %s: %s\n", what, why);
    exit(2);
}

static void check(int status, const char *what) {
    if (status != MODEL_OK) fail(what, model_message(status));
}

static model_tensor read_input(char *argument, const model_spec *spec) {
    model_tensor tensor = {0};
    char *sizes = strrchr(argument, ':');
    if (!sizes) fail(argument, "write an input as FILE:SHAPE, such as ids.bin:1x128");
    *sizes = '\0';
    for (int axis = 0; axis < spec->rank; axis++) {
        if (axis && *sizes != 'x') fail(spec->name, "its shape has too few sizes");
        tensor.shape[axis] = strtoll(sizes + 1, &sizes, 10);
    }

    FILE *file = fopen(argument, "rb");
    if (!file || fseek(file, 0, SEEK_END)) fail(argument, "cannot open it");
    tensor.bytes = (size_t)ftell(file);
    rewind(file);
    tensor.data = malloc(tensor.bytes + 1);
    if (!tensor.data || fread(tensor.data, 1, tensor.bytes, file) != tensor.bytes)
        fail(argument, "cannot read it");
    fclose(file);
    return tensor;
}

static void write_output(int number, const model_tensor *tensor) {
    const model_spec *spec = &model_outputs[number];
    char path[32];
    snprintf(path, sizeof path, "output%d.bin", number);
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(tensor->data, 1, tensor->bytes, file) != tensor->bytes || fclose(file))
        fail(path, "cannot write it");
    printf("%s: %s [", path, spec->dtype);
    for (int axis = 0; axis < spec->rank; axis++)
        printf("%s%" PRId64, axis ? ", " : "", tensor->shape[axis]);
    printf("] %s\n", spec->name);
}

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec * 1e-6;
}

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

int main(int argc, char **argv) {
    if (argc != 4 + MODEL_INPUTS || atoi(argv[3]) < 1)
        fail("usage", "run_model WEIGHTS THREADS RUNS FILE:SHAPE..., with a file for each input");
    int runs = atoi(argv[3]);
    double *times = calloc((size_t)runs, sizeof *times);
    if (!times) fail("RUNS", "too many");

    model_tensor inputs[MODEL_INPUTS + 1], outputs[MODEL_OUTPUTS];
    for (int n = 0; n < MODEL_INPUTS; n++) inputs[n] = read_input(argv[4 + n], &model_inputs[n]);

    model_handle *model;
    check(model_open(argv[1], atoi(argv[2]), &model), argv[1]);
    for (int run = 0; run < runs; run++) {
        double start = milliseconds();
        check(model_run(model, inputs, outputs), "the run failed");
        times[run] = milliseconds() - start;
        for (int n = 0; n < MODEL_OUTPUTS; n++) {
            if (run == runs - 1) write_output(n, &outputs[n]);
            free(outputs[n].data);
        }
    }
    model_close(model);

    qsort(times, (size_t)runs, sizeof *times, ascending);
    printf("median: %.4f ms\n", times[runs / 2]);
    for (int n = 0; n < MODEL_INPUTS; n++) free(inputs[n].data);
    free(times);
    return 0;
}
