"""Loads the model, and computes with it."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer, Truncation

NAME = "Xenova/all-MiniLM-L6-v2"
# `ort_files` puts the model here, in the same generation as this code.
SHIPPED = Path(sys.prefix).resolve() / "files" / "model"


def model_file(name: str) -> str:
    """Return the path of one of the model's files. It is downloaded if no model was shipped."""
    return str(SHIPPED / name) if SHIPPED.exists() else hf_hub_download(NAME, name)


class Model:
    """A sentence encoder, which runs on the GPU where there is one."""

    def __init__(self) -> None:
        tokenizer = Tokenizer.from_file(model_file("tokenizer.json"))
        tokenizer.padding = Padding()
        tokenizer.truncation = Truncation(max_length=256)
        self.tokenizer = tokenizer.compile()
        self.session = onnxruntime.InferenceSession(
            model_file("onnx/model.onnx"),
            providers=["CUDAExecutionProvider", "CPUExecutionProvider"],
        )

    def embed(self, texts: list[str]) -> np.ndarray:
        """Return a vector of length 1 for each text."""
        encodings = self.tokenizer.encode_batch(texts)
        ids = np.array([encoding.ids for encoding in encodings])
        mask = np.array([encoding.attention_mask for encoding in encodings])
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        tokens = self.session.run(None, inputs)[0]
        vectors = (tokens * mask[..., None]).sum(axis=1)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
