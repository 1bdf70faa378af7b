"""The check that a release must pass before it is put to use."""

import sys

from .model import Model


def main() -> None:
    """Exit with an error unless the model places a sentence nearer to its like than to another."""
    cat, kitten, taxes = Model().embed(
        ["A cat sleeps on the sofa.", "A kitten naps on the couch.", "Taxes are due in April."]
    )
    alike = float(cat @ kitten)
    unlike = float(cat @ taxes)
    print(f"Similarity: {alike:.2f} for alike sentences, {unlike:.2f} for unlike ones")
    if not alike > unlike + 0.3:
        sys.exit("The model does not tell them apart.")
