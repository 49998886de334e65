import json
import subprocess
import sys
import unittest

from support import BUILD, EMULATOR, EXTRACT_PROMPT, RECEIPT, ROOT, ToolTest, get_tiny_model_path


class Bench(ToolTest):
    def run_benchmark(self, model, *arguments):
        lines = self.assert_success(
            "bench", "-m", get_tiny_model_path(model, "q8"), "-t", 1, "--runs", 1, "--json", *arguments
        ).splitlines()
        return {result["stage"]: result for result in map(json.loads, lines)}

    def test_vl_stages_report_expected_mac_count(self):
        results = self.run_benchmark(
            "reader", "--sides", 56, "--prompts", 1000, "--contexts", 10, "-i", RECEIPT, "--profile"
        )
        self.assertEqual(
            list(results),
            ["limits", "load", "tokenizer", "file to patches", "tower", "first token", "prefill", "decode"],
        )
        # Keys for 1,000 rows in each of 3 layers, of 128 inputs and 64 outputs.
        key_projection = results["prefill"]["profile"]["model.layers.*.self_attn.k_proj.weight"]
        self.assertAlmostEqual(
            key_projection["gmac_per_second"] * key_projection["ms"] * 1e6 / (1000 * 3 * 128 * 64), 1, delta=0.25
        )

    def test_workloads_flag_adds_end_to_end_stages(self):
        flags = ("--sides", 56, "--prompts", 100, "--contexts", 10, "--batches", 2, "--workloads")
        results = self.run_benchmark("reader", *flags)
        self.assertEqual(
            list(results)[-6:], ["default limit", "drafts", "sampling", "schema", "mixed prefill", "requests"]
        )
        self.assertEqual(results["schema"]["shape"], {"context": 10, "drafted": 0})
        self.assertAlmostEqual(results["requests"]["value"] * results["requests"]["ms"] / 1000, 6, delta=0.1)

    def test_tune_flag_is_rejected_on_cpu(self):
        self.assert_error("--tune needs", "bench", "-m", get_tiny_model_path("reader", "q8"), "--tune")

    def test_speech_stages_report_expected_audio_duration_and_mac_count(self):
        results = self.run_benchmark("digits", "--batches", 2, "--profile")
        self.assertEqual(list(results), ["limits", "load", "first audio", "stream", "to a file", "codec"])
        # A rate times its duration is an amount of work, whatever the speed. The tolerances cover printed rounding.
        for stage, frame_count in {"first audio": 1, "stream": 100, "to a file": 100, "codec": 50}.items():
            with self.subTest(stage):
                result = results[stage]
                # The last codec block has 3 convolutions with 8 inputs, 8 outputs and 7 taps, at 1920 samples a frame.
                expected_mmac = frame_count * 1920 * 3 * 8 * 8 * 7 / 1e6
                convolution = result["profile"]["codec.decoder.decoder.4.block.*.conv1.conv.weight"]
                rate, milliseconds = convolution["gmac_per_second"], convolution["ms"]
                tolerance = 0.051 * milliseconds + 0.006 * rate
                self.assertAlmostEqual(rate * milliseconds, expected_mmac, delta=tolerance)
                if stage != "first audio":
                    self.assertEqual(result["unit"], "RTF")
                    self.assertAlmostEqual(result["value"], result["ms"] / (80 * frame_count), delta=0.001)


@unittest.skipIf(EMULATOR, "the script starts the tool itself")
class ToolsScript(ToolTest):
    def run_job(self, job, *flags):
        script = [
            sys.executable,
            ROOT / "scripts" / "bench_tools.py",
            "--tool",
            BUILD / "bin" / "qwren-vl",
            "--runs",
            "1",
        ]
        tool_flags = ["-m", get_tiny_model_path("reader", "q8"), "-p", EXTRACT_PROMPT, *flags]
        return subprocess.check_output([*script, *job, "--", *tool_flags], text=True).splitlines()

    def test_drafts_job_compares_the_answers(self):
        self.assertRegex(self.run_job(["drafts"], "-i", RECEIPT)[-1], r"^30 tokens, \d+ drafted; equal answers: True$")

    def test_sheets_job_reports_each_rerun(self):
        names = [line[:32].strip() for line in self.run_job(["sheets", RECEIPT, "--rows", "2"])]
        self.assertEqual(names, ["no sheet", "write CSV", "read and write CSV", "write XLSX", "read and write XLSX"])
