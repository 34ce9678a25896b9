"""The inputs of a program that was compiled with `generate=True`, which `Decoder` fills.

They are the new tokens, an empty array whose first size counts the tokens before them, and then the
caches, which a run updates in place. Its one output is the last position's logits.

A model may have `thresholds` in its report: lengths past which it uses other rotary angles. It
compares them with the size `capacity`, so a run is told of no more room than its sequence's
next threshold, and the cache is filled again when a sequence crosses one.
"""

TOKENS, PAST, LOGITS = "input_ids", "past", "logits"
CHUNK = 128  # The most tokens in one run, which bounds its memory.
