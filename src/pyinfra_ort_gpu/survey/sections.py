"""The survey's output, cut at its headings."""


class Sections:
    """The survey's sections. Each has a name, may have an argument, and holds lines."""

    def __init__(self, text: str, mark: str) -> None:
        self._all: dict[str, list[tuple[str, list[str]]]] = {}
        for block in text.split(f"\n{mark} ")[1:]:
            heading, *lines = block.split("\n")
            name, _, argument = heading.partition(" ")
            self._all.setdefault(name, []).append((argument, [line for line in lines if line]))

    def __contains__(self, name: str) -> bool:
        return name in self._all

    def each(self, name: str) -> list[tuple[str, list[str]]]:
        return self._all.get(name, [])

    def lines(self, name: str, argument: str = "") -> list[str]:
        return next((lines for given, lines in self.each(name) if given == argument), [])

    def text(self, name: str, argument: str = "") -> str:
        return "\n".join(self.lines(name, argument))
