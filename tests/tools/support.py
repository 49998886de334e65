"""Runs the command-line tools as subprocesses, and provides the shared test fixtures."""

import functools
import json
import math
import os
import resource
import shutil
import struct
import subprocess
import sys
import tempfile
import unittest
import wave
from array import array
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests" / "data"
BUILD = Path(os.environ["QWREN_BUILD"])
RECORDED_DIRECTORY = Path(os.environ.get("QWREN_RECORDED") or DATA / "recorded")
PRESETS = ("lossless", "q8", "q4")
RECEIPT = DATA / "receipts" / "1.jpg"
TOTAL_PROMPT = "What is the total?"
EXTRACT_PROMPT = "Extract the fields."
SCHEMA = ROOT / "docs" / "receipt.schema.json"
GROUND_TRUTH = {
    line.pop("file"): line for line in map(json.loads, (DATA / "receipts" / "truth.jsonl").read_text().splitlines())
}
GPU_TOOLS = os.environ.get("QWREN_GPU_TOOLS") if os.environ.get("QWREN_DEVICE") == "cuda" else None
RUN_ALL_CASES = "QWREN_EVERYTHING" in os.environ
SANITIZED = os.environ.get("QWREN_SANITIZED") == "ON"
EMULATOR = os.environ.get("QWREN_EMULATOR", "").split()


def get_tiny_model_path(name, preset):
    return BUILD / "tests" / f"{name}-{preset}.qwren"


def load_recorded(name):
    return json.loads((RECORDED_DIRECTORY / f"{name}.json").read_text())


def make_command(tool, *arguments):
    path = BUILD / ("tests" if tool == "probe" else "bin") / f"qwren-{tool}"
    if GPU_TOOLS and Path(GPU_TOOLS, path.name).exists():
        path = Path(GPU_TOOLS, path.name)
    launcher = [sys.executable] if path.resolve().suffix == ".py" else EMULATOR
    return [*launcher, path, *map(str, arguments)]


def run_tool(*arguments, stdin=b"", env=None, stdout=subprocess.PIPE, **options):
    environment = {**os.environ, **(env or {})}
    return subprocess.run(
        make_command(*arguments),
        input=stdin,
        stdout=stdout,
        stderr=subprocess.PIPE,
        env=environment,
        check=False,
        **options,
    )


def make_rlimit_options(resource_id, limit):
    """Returns options for `run_tool` that call setrlimit in the child process."""
    return {"preexec_fn": lambda: resource.setrlimit(resource_id, (limit, limit))}


@functools.lru_cache
def get_kernel_sets():
    if GPU_TOOLS or SANITIZED:
        return [""]
    names = ("scalar", "avx2", "avx-vnni", "avx512", "neon", "neon-dot", "neon-i8mm")
    return [name for name in names if run_tool("vl", "--version", env={"QWREN_CPU": name}).returncode == 0]


def read_wav(path):
    with wave.open(str(path)) as file:
        assert file.getparams()[:3] == (1, 2, 24000)
        return array("h", file.readframes(file.getnframes()))


def compute_snr_db(actual, expected):
    noise = sum((a - b) ** 2 for a, b in zip(actual, expected))
    return 10 * math.log10(sum(b * b for b in expected) / max(noise, 1e-30))


def edit_json(path, edit):
    settings = json.loads(path.read_text())
    edit(settings)
    path.write_text(json.dumps(settings))


class WeightsFile:
    """Reads and rewrites a file by the layout in docs/file-format.md."""

    def __init__(self, path):
        data = path.read_bytes()
        start = struct.unpack_from("<Q", data, 16)[0]
        self.data = bytearray(data[:start])
        self.directory = json.loads(data[start:])

    def get_tensor_entry(self, name):
        return next(entry for entry in self.directory["tensors"] if entry["name"] == name)

    def overwrite_tensor(self, name, data):
        start = self.get_tensor_entry(name)["offset"]
        self.data[start : start + len(data)] = data

    def save(self, path):
        """Omits the checksums, which edits would invalidate."""
        for entry in self.directory["tensors"]:
            entry.pop("crc32", None)
        directory = json.dumps(self.directory).encode()
        struct.pack_into("<QI", self.data, 24, len(directory), 0)
        path.write_bytes(self.data + directory)
        return path


class ToolTest(unittest.TestCase):
    def setUp(self):
        self.temp_directory = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.temp_directory)

    def write_file(self, name, data):
        (self.temp_directory / name).write_bytes(data)
        return self.temp_directory / name

    def assert_success(self, *arguments, status=0, **options):
        result = run_tool(*arguments, **options)
        self.assertEqual(result.returncode, status, result.stderr.decode())
        return result.stdout

    def assert_error(self, expected_message, *arguments, status=2, **options):
        result = run_tool(*arguments, **options)
        message = result.stderr.decode(errors="replace")
        self.assertIn(expected_message, message)
        self.assertNotIn("Traceback", message)
        self.assertEqual((result.returncode, result.stdout or b""), (status, b""), message)

    def convert_checkpoint(self, checkpoint, name="model.qwren"):
        self.assert_success("convert", checkpoint, "-o", self.temp_directory / name)
        return self.temp_directory / name

    def run_vl_tool(self, model, *arguments, **options):
        return json.loads(self.assert_success("vl", "-m", model, "--json", *arguments, **options))

    def run_tts_tool(self, model, *arguments, **options):
        """Returns the JSON result, with the WAV file's samples under "samples"."""
        output = self.temp_directory / "speech.wav"
        result = json.loads(
            self.assert_success("tts", "-m", model, "--json", "--codes", "-o", output, *arguments, **options)
        )
        return {**result, "samples": read_wav(output)}
