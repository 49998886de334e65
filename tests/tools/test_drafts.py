"""Expected texts reach the engine from each source, and change no answer."""

import json
import os
import unittest
from unittest import mock

from batch_support import READER, RECEIPTS, BatchTest, parse_lines
from document_files import make_pdf
from support import EXTRACT_PROMPT, GROUND_TRUTH
from test_documents import needs_poppler
from test_server import CHAT, ServerTest, make_chat_request

ASK = ("vl", "-m", READER, "-p", EXTRACT_PROMPT)
ANSWER = json.dumps(GROUND_TRUTH[RECEIPTS[0].name])


class Usage(BatchTest):
    def test_invalid_expected_text_is_rejected(self):
        self.assert_error("no.txt", *ASK, "--expect", self.temp_directory / "no.txt")
        self.assert_error(
            "larger than the limit of 1 MiB", *ASK, "--expect", self.write_file("long.txt", b"a" * (2**20 + 1))
        )
        self.assert_error("takes no --no-drafts", *ASK, "--expect", self.write_file("a.txt", b"a"), "--no-drafts")

    def test_tesseract_failure_changes_no_transcript(self):
        self.write_file("tesseract", b"#!/bin/sh\nexit 1\n").chmod(0o755)
        arguments = (*ASK, "--ocr", "-i", RECEIPTS[0])
        transcript = self.assert_success(*arguments, env={"PATH": f"{self.temp_directory}:{os.environ['PATH']}"})
        self.assertEqual(transcript.decode(), ANSWER + "\n")


# On a CPU, a draft's length depends on measured times. A GPU's step costs are fixed, so its counts are repeatable.
@unittest.skipUnless(os.environ.get("QWREN_GPU_TOOLS"), "needs a GPU or its emulator")
class Sources(BatchTest, ServerTest):
    def setUp(self):
        super().setUp()
        patches = (
            mock.patch("support.GPU_TOOLS", os.environ["QWREN_GPU_TOOLS"]),
            mock.patch.dict(os.environ, QWREN_DEVICE="cuda"),
        )
        for patch in patches:
            patch.start()
            self.addCleanup(patch.stop)

    def assert_mostly_drafted(self, result):
        self.assertEqual(result["text"], ANSWER)
        self.assertGreater(result["drafted_tokens"], len(result["tokens"]) / 2)

    def test_expect_flag(self):
        expected = self.write_file("expected.txt", ANSWER.replace("date", "day").encode())
        self.assert_mostly_drafted(
            json.loads(self.assert_success(*ASK, "-i", RECEIPTS[0], "--expect", expected, "--json"))
        )

    @needs_poppler
    def test_pdf_text_layer(self):
        document = self.write_file("a.pdf", make_pdf(RECEIPTS[:1], text_layer=ANSWER.encode()))
        self.assert_mostly_drafted(json.loads(self.assert_success(*ASK, "-i", document, "--json")))

    def test_earlier_answer_in_a_batch(self):
        self.copy_receipt(0, "scans/a.png")
        self.write_file("scans/b.png", RECEIPTS[0].read_bytes() + b"\0")
        output = self.assert_success(*ASK, "--batch", self.temp_directory / "scans", "--parallel", 1)
        first, second = parse_lines(output.decode())
        self.assertEqual(first["drafted_tokens"], 0)
        self.assert_mostly_drafted(second)

    def test_openai_prediction(self):
        self.start_server(models=[READER])
        parts = [{"type": "text", "text": text} for text in (ANSWER[:9], ANSWER[9:].replace("total", "sum"))]
        request = make_chat_request(RECEIPTS[0], EXTRACT_PROMPT, prediction={"type": "content", "content": parts})
        reply = json.load(self.send_request(CHAT, request))
        self.assertEqual(reply["choices"][0]["message"]["content"], ANSWER)
        details = reply["usage"]["completion_tokens_details"]
        self.assertGreater(details["accepted_prediction_tokens"], reply["usage"]["completion_tokens"] / 2)
        self.assertGreater(details["rejected_prediction_tokens"], 0)
        self.assert_http_error(400, 'prediction: "content" is required', CHAT, {**request, "prediction": {}})
