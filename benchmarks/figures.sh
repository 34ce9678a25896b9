#!/bin/sh
# Measures every figure in the docs, one benchmark at a time, into a file each in the given folder.
# A benchmark that has its file is not run again, so a run that was interrupted goes on.
set -eu
folder=$1
mkdir -p "$folder"

measure() {
    result=$folder/$1.txt
    shift
    [ -e "$result" ] && return
    echo "$(date +%T) python $*"
    .venv/bin/python -u "$@" >"$result.part"
    mv "$result.part" "$result"
}

main="resnet-18 resnet-50 mobilenet-v2 minilm"
int8="resnet-18-int8 resnet-50-int8 mobilenet-v2-int8 minilm-int8"
general="resnet-18-batch-8 resnet-18-odd regnet-y minilm-odd"
wider="bert-base vit-b16 detr whisper-encoder whisper-decoder t5-encoder t5-decoder wav2vec2"
graphs="sines scalars vectors layers residual dynamic concat sum tree outputs inputs matmuls split"

measure deploy -m benchmarks.deploy --rounds 12
measure one-thread -m benchmarks --models $main --threads 1
measure two-threads -m benchmarks --models $main --threads 2 --seconds 60
measure general -m benchmarks --models $general --seconds 0 --rounds 8
measure wider -m benchmarks --models $wider --threads 1 --seconds 0 --rounds 8
measure database -m benchmarks.database
measure search -m benchmarks.search --rounds 20 --plot "$folder/search.svg"
measure trials -m benchmarks.search.trials --seeds 3
measure int8 -m benchmarks --models $int8 --seconds 30 --rounds 8
measure contractions -m benchmarks --models contractions --rounds 12
measure dynamic -m benchmarks.dynamic --rounds 8
measure distilgpt2 examples/distilgpt2.py --seconds 20
measure scale -m benchmarks.scale --kinds $graphs
measure dashboard -m benchmarks.dashboard
