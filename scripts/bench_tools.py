#!/usr/bin/env python3
"""Times whole runs of qwren-vl, for the jobs that qwren-bench cannot time inside the engine.

Flags after `--` go to qwren-vl. Runs that are compared alternate, and each figure is a median.
"""

from __future__ import annotations

import argparse
import json
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
EXIT_INCOMPLETE = 3  # An answer reached its length limit.


@dataclass(frozen=True)
class Benchmark:
    command: list[str]
    run_count: int
    directory: Path  # temporary

    def run_tool(self, *arguments: object) -> list[dict[str, Any]]:
        """Returns the lines of JSON on standard output."""
        result = subprocess.run([*self.command, "-q", *map(str, arguments)], capture_output=True, check=False)
        if result.returncode not in (0, EXIT_INCOMPLETE):
            sys.exit(result.stderr.decode())
        results = [json.loads(line) for line in result.stdout.splitlines()]
        errors = [line["error"] for line in results if "error" in line]
        if errors:
            sys.exit(errors[0])
        return results

    def time_tool(self, *arguments: object) -> float:
        start = time.perf_counter()
        self.run_tool(*arguments)
        return time.perf_counter() - start

    def compare_jobs(self, jobs: dict[str, Callable[[], float]]) -> None:
        """Each job returns its seconds. Prints them, and their ratio to the first job's in the same round."""
        rounds = [[job() for job in jobs.values()] for _ in range(self.run_count)]
        for index, name in enumerate(jobs):
            seconds = statistics.median(times[index] for times in rounds)
            ratios = [times[index] / times[0] for times in rounds]
            spread = f"{min(ratios):.3f} to {max(ratios):.3f}"
            print(f"{name:32} {seconds:8.2f} s   ratio {statistics.median(ratios):.3f} ({spread})")


def corrupt_words(text: str, period: int) -> str:
    """Replaces a seeded choice of 1 word in `period` with a different word of the text."""
    parts = re.split(r"(\w+)", text)
    words = sorted(set(parts[1::2]))
    generator = random.Random(1)
    indices = range(1, len(parts), 2)
    for index in generator.sample(indices, len(indices) // period):
        parts[index] = generator.choice([word for word in words if word != parts[index]])
    return "".join(parts)


def bench_drafts(benchmark: Benchmark, _: argparse.Namespace) -> None:
    """Decoding without drafts, and with an expected text in which 1 word in 25 is wrong. It needs trained weights."""
    answers: list[dict[str, Any]] = []

    def time_decode(*flags: object) -> float:
        answer = benchmark.run_tool("--json", "-s", 1, *flags)[0]
        answers.append(answer)
        return float(answer["timings"]["decode_ms"]) / 1000

    def time_decode_with_expected_text() -> float:
        path = benchmark.directory / "expected.txt"
        path.write_text(corrupt_words(answers[0]["text"], 25), encoding="utf-8")
        return time_decode("--expect", path)

    benchmark.compare_jobs(
        {"--no-drafts": lambda: time_decode("--no-drafts"), "--expect": time_decode_with_expected_text}
    )
    are_equal = all(answer["tokens"] == answers[0]["tokens"] for answer in answers)
    print(f"{len(answers[0]['tokens'])} tokens, {answers[-1]['drafted_tokens']} drafted; equal answers: {are_equal}")


def write_resized_png(row: dict[str, Any], path: Path) -> None:
    """Writes the page of a batch's `row` at the size that the model saw."""
    width, height = (str(row["images"][0][key]) for key in ("resized_width", "resized_height"))
    if row["file"].lower().endswith(".pdf"):
        page = ["-f", str(row["page"]), "-singlefile", "-png", "-scale-to-x", width, "-scale-to-y", height]
        subprocess.run(["pdftoppm", *page, row["file"], path.with_suffix("")], check=True)
    else:
        subprocess.run(["vips", "thumbnail", row["file"], path, width, "--height", height, "--size=force"], check=True)


def bench_inbox(benchmark: Benchmark, arguments: argparse.Namespace) -> None:
    """A directory of PDFs and photos, against the same pages as PNGs of the model's size. It needs poppler and vips."""
    flags = ("--per-page", "--no-drafts", "--batch")
    inbox = arguments.input.resolve()
    for index, row in enumerate(benchmark.run_tool(*flags, inbox)):
        write_resized_png(row, benchmark.directory / f"{index:04}.png")
    benchmark.compare_jobs(
        {
            "resized PNGs": lambda: benchmark.time_tool(*flags, benchmark.directory),
            "the directory": lambda: benchmark.time_tool(*flags, inbox),
        }
    )


def bench_sheets(benchmark: Benchmark, arguments: argparse.Namespace) -> None:
    """Reruns of a finished batch of copies of one image: with no sheet, writing one, and reading one back."""
    inbox = benchmark.directory / "inbox"
    inbox.mkdir()
    image = arguments.input.read_bytes()
    for index in range(arguments.rows):
        (inbox / f"{index:05}{arguments.input.suffix}").write_bytes(
            image + b"%d" % index
        )  # so that none is a duplicate
    results = benchmark.directory / "results.jsonl"
    benchmark.run_tool("--batch", inbox, "-o", results)

    def time_rerun(path: Path) -> float:
        return benchmark.time_tool("--batch", inbox, "-o", path)

    def time_write(sheet: Path) -> float:
        for path in benchmark.directory.glob(f"{sheet.name}*"):
            path.unlink()
        shutil.copyfile(results, f"{sheet}.jsonl")
        return time_rerun(sheet)

    def time_read(sheet: Path) -> float:
        with sheet.open("ab") as file:
            file.write(b"\n")  # An unchanged sheet would not be parsed.
        return time_rerun(sheet)

    csv, workbook = benchmark.directory / "sheet.csv", benchmark.directory / "sheet.xlsx"
    benchmark.compare_jobs(
        {
            "no sheet": lambda: time_rerun(results),
            "write CSV": lambda: time_write(csv),
            "read and write CSV": lambda: time_read(csv),
            "write XLSX": lambda: time_write(workbook),
            "read and write XLSX": lambda: time_read(workbook),
        }
    )


def main() -> None:
    split_index = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", default=ROOT / "build" / "bin" / "qwren-vl", help="the qwren-vl to time")
    parser.add_argument("--runs", type=int, default=3, help="rounds of the compared runs (default: 3)")
    jobs = parser.add_subparsers(required=True, dest="job")
    for name, run_job in {"drafts": bench_drafts, "inbox": bench_inbox, "sheets": bench_sheets}.items():
        job = jobs.add_parser(name, help=run_job.__doc__)
        job.set_defaults(run_job=run_job)
    jobs.choices["inbox"].add_argument("input", type=Path, metavar="DIRECTORY")
    jobs.choices["sheets"].add_argument("input", type=Path, metavar="IMAGE")
    jobs.choices["sheets"].add_argument("--rows", type=int, default=10_000)
    arguments = parser.parse_args(sys.argv[1:split_index])
    with tempfile.TemporaryDirectory() as directory:
        command = [str(arguments.tool), *sys.argv[split_index + 1 :]]
        arguments.run_job(Benchmark(command, arguments.runs, Path(directory)), arguments)


if __name__ == "__main__":
    main()
