/* Feeds the tokens of ids.bin to two decoders, and writes each feed's logits to standard output. */
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "lm.h"

enum { TOKENS = 300 };
static int64_t ids[TOKENS];
static float logits[LM_VOCABULARY];

static void feed(lm_decoder *decoder, int first, int count) {
    assert(lm_decoder_feed(decoder, ids + first, count, logits) == LM_OK);
    fwrite(logits, sizeof logits, 1, stdout);
}

static void refuse_to_open(lm_handle *model, int64_t max_length, int status) {
    lm_decoder *decoder = (lm_decoder *)ids;
    assert(lm_decoder_open(model, max_length, &decoder) == status && !decoder);
}

static void refuse(lm_decoder *decoder) {
    int64_t length = lm_decoder_length(decoder), bad[200] = {0};
    float before[LM_VOCABULARY];
    memcpy(before, logits, sizeof logits);
    bad[199] = LM_VOCABULARY;
    assert(lm_decoder_feed(decoder, bad, 200, logits) == LM_BAD_TOKEN);
    bad[0] = -1;
    assert(lm_decoder_feed(decoder, bad, 1, logits) == LM_BAD_TOKEN);
    assert(lm_decoder_feed(decoder, ids, TOKENS - length + 1, logits) == LM_TOO_LONG);
    assert(lm_decoder_feed(decoder, ids, INT64_MAX, logits) == LM_TOO_LONG);
    assert(lm_decoder_feed(decoder, ids, 0, logits) == LM_BAD_LENGTH);
    assert(lm_decoder_feed(decoder, NULL, 1, logits) == LM_BAD_ARGUMENT);
    assert(lm_decoder_feed(decoder, ids, 1, NULL) == LM_BAD_ARGUMENT);
    assert(lm_decoder_feed(NULL, ids, 1, logits) == LM_BAD_ARGUMENT);
    assert(lm_decoder_rewind(decoder, length + 1) == LM_BAD_LENGTH);
    assert(lm_decoder_rewind(decoder, -1) == LM_BAD_LENGTH);
    assert(lm_decoder_rewind(NULL, 0) == LM_BAD_ARGUMENT);
    assert(lm_decoder_length(decoder) == length && !memcmp(before, logits, sizeof logits));
    assert(strstr(lm_message(LM_BAD_TOKEN), "vocabulary"));
}

static void *feed_all(void *decoder) {
    float own[LM_VOCABULARY];
    for (int n = 0; n < 5; n++) {
        assert(lm_decoder_rewind(decoder, 0) == LM_OK);
        assert(lm_decoder_feed(decoder, ids, TOKENS, own) == LM_OK);
        assert(!memcmp(own, logits, sizeof own));
    }
    return NULL;
}

int main(void) {
    lm_handle *model;
    lm_decoder *one, *other;
    pthread_t thread;
    FILE *file = fopen("ids.bin", "rb");
    assert(fread(ids, sizeof ids, 1, file) == 1 && !fclose(file));
    assert(lm_open("lm.weights", 0, &model) == LM_OK);
    refuse_to_open(NULL, 1, LM_BAD_ARGUMENT);
    refuse_to_open(model, 0, LM_BAD_LENGTH);
    refuse_to_open(model, INT64_MAX, LM_BAD_LENGTH);
    assert(lm_decoder_open(model, 1, NULL) == LM_BAD_ARGUMENT);
    assert(lm_decoder_open(model, TOKENS, &one) == LM_OK);
    assert(lm_decoder_open(model, TOKENS + 1, &other) == LM_OK);

    feed(one, 0, 5);
    feed(other, 7, 128);
    refuse(one);
    feed(one, 5, 1);
    assert(lm_decoder_rewind(one, 3) == LM_OK && lm_decoder_length(one) == 3);
    feed(one, 1, 297);
    assert(lm_decoder_length(one) == TOKENS);
    assert(lm_decoder_rewind(other, 0) == LM_OK);
    feed(other, 0, TOKENS);

    assert(!pthread_create(&thread, NULL, feed_all, one));
    feed_all(other);
    assert(!pthread_join(thread, NULL));

    lm_decoder_close(one);
    lm_decoder_close(other);
    lm_decoder_close(NULL);
    lm_close(model);
    return (int)lm_decoder_length(NULL);
}
