"""Reads the table that ends a run's summary."""

import re
import textwrap

UNWRAPPED = {"COLUMNS": "9000"}  # so that no phrase, nor a list of 500 hosts, takes two lines


def summary_rows(output: str) -> list[str]:
    """Return one line for each host and stack: their names, the status, and all the details."""
    table = output.rpartition("--> ONNX Runtime:\n")[2].rstrip().rpartition("\n\n")[2]
    rows: list[str] = []
    for heading, body in re.findall(r"^(\S.*)\n((?:  .*\n)+)", textwrap.dedent(table) + "\n", re.M):
        for host in re.sub(r"^\d+ hosts: ", "", heading).split(", "):
            for line in body.splitlines():
                only = re.fullmatch(r" +\[(all of these but )?(.*?)\] (.*)", line)
                if not line.startswith("   "):
                    rows.append(host + line)
                elif not only:
                    rows[-1] += f"; {line.strip()}"
                elif (host in only[2].split(", ")) != bool(only[1]):
                    rows[-1] += f"; {only[3]}"
    return rows
