"""Notes and warnings are logged apart, and notes can be silenced alone."""

import logging
import subprocess
import sys

import pytest

from hf_retrieval_cls import fit
from tests.support import ROOT

TICKETS = ROOT / "examples" / "tickets.csv"


def test_what_fit_found_is_a_note_and_a_dropped_row_is_a_warning(encoder, caplog):
    fit(TICKETS, encoder=encoder, quality="instant")
    said = {
        level: "\n".join(record.getMessage() for record in caplog.records if record.levelno == level)
        for level in (logging.INFO, logging.WARNING)
    }
    assert "Expected accuracy" in said[logging.INFO] and "What to do next" in said[logging.INFO]
    assert [line.partition(": ")[2] for line in said[logging.WARNING].splitlines()] == [
        "left out 1 with a blank text: line 33.",
        "the labels 'Billing', 'billing' were read as one class, 'Billing'.",
    ]


def test_quiet_keeps_the_warnings_and_ends_with_its_command(encoder, command, tmp_path):
    run = command("train", TICKETS, "--encoder", encoder, "--quality", "instant", "--output-dir", tmp_path, "--quiet")
    assert "left out 1 with a blank text" in run.err and "Expected accuracy" not in run.err
    assert "Renamed" not in command("memory", "--quiet", "rename-class", tmp_path, "Bug", "Fault").err
    assert "Renamed" in command("memory", "rename-class", tmp_path, "Fault", "Bug").err


def test_checks_with_a_machine_s_answers_warn_once_and_not_of_the_none_label(encoder, caplog):
    checks = [{"body": f"check {n}", "label": "Other", "llm_label": "Bug"} for n in range(3)]
    fit(TICKETS, checks=checks, none_label="other", encoder=encoder, quality="instant")
    assert caplog.text.count("lacks 'Message'") == 1 and "add the classes" not in caplog.text


@pytest.mark.parametrize(
    ("setup", "printed"),
    [
        ("", "a note\na warning\n"),
        ("logging.getLogger('hf_retrieval_cls').setLevel('WARNING')", "a warning\n"),
        ("logging.getLogger('hf_retrieval_cls').setLevel('ERROR')", ""),
        ("logging.basicConfig(format='%(levelname)s')", "INFO\nWARNING\n"),
    ],
)
def test_a_program_sees_each_message_once_and_can_silence_the_notes(setup, printed):
    program = f"""
import logging
{setup}
from hf_retrieval_cls.support import logger
logger.info("a note")
logger.warning("a warning")
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stderr == printed
