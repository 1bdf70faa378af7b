"""The quick start: this machine, in your home folder, without root and with or without a GPU."""

this_machine = [
    (
        "@local",
        {
            "ort_prefix": "~/.local/share/ort-gpu",
            "ort_cuda_source": "wheels",
            "ort_require_gpu": False,
        },
    )
]
