"""Speech to words with Whisper, and how many of a sentence's words a transcript holds."""

import re
from collections import Counter
from functools import cache
from typing import Any

import numpy as np
import soxr

from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.errors import InputError

MODEL = "openai/whisper-base"
MODEL_RATE = 16_000
LONGEST_S = 30  # the model's window
TOKENS_PER_S = 6  # more than anyone speaks: on noise, the model may repeat itself without end


def transcribe(sound: Floats) -> str:
    """The English that the model hears in `(samples,)` at 48 kHz, by greedy decoding."""
    processor, model = load_model()
    heard = soxr.resample(sound / (np.abs(sound).max() or 1), SAMPLE_RATE, MODEL_RATE)
    features = processor(heard, sampling_rate=MODEL_RATE, return_tensors="pt").input_features
    most = round(TOKENS_PER_S * (1 + len(heard) / MODEL_RATE))
    tokens = model.generate(features, language="en", task="transcribe", max_new_tokens=most)
    return str(processor.batch_decode(tokens, skip_special_tokens=True)[0]).strip()


@cache
def load_model() -> tuple[Any, Any]:
    """Whisper's processor and model. The first call downloads them."""
    try:
        import torch
        import transformers
    except ImportError:
        raise InputError(
            "This study needs a speech recogniser: in the clone, run pip install '.[privacy]'."
        ) from None
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        processor = transformers.WhisperProcessor.from_pretrained(MODEL)
        return processor, transformers.WhisperForConditionalGeneration.from_pretrained(MODEL)
    except OSError as error:
        raise InputError(
            f"Cannot get {MODEL}: connect to the internet for the first run."
        ) from error


def words(text: str) -> Counter[str]:
    """Each word's count, without case or punctuation."""
    return Counter(re.findall(r"\w+(?:'\w+)*", text.casefold()))


def recovered(reference: str, transcript: str) -> int:
    """How many of the reference's words the transcript holds, in any order.

    >>> recovered("The cat saw the dog.", "A dog, the end")
    2
    """
    return (words(reference) & words(transcript)).total()
