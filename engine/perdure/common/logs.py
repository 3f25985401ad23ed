"""Logging for perdure's own processes. A program that embeds perdure configures structlog itself."""

import logging
import os
import sys
from contextlib import suppress

import structlog
from structlog import processors
from structlog.stdlib import ProcessorFormatter
from structlog.typing import Processor


class _Logger(structlog.PrintLogger):
    """A logger that drops lines when the disk is full, so that logging never stops a run."""

    def msg(self, message: str) -> None:
        with suppress(OSError):
            super().msg(message)

    debug = info = warning = error = exception = critical = msg


def configure_logs(*, as_json: bool = False) -> None:
    """Sends logs to standard error, as readable text at a terminal and as JSON Lines otherwise."""
    level = logging.getLevelNamesMapping().get(os.environ.get("PERDURE_LOG_LEVEL", "").upper(), logging.INFO)
    steps: list[Processor] = [processors.add_log_level, processors.TimeStamper(fmt="iso")]
    if sys.stderr.isatty() and not as_json:
        # The default tracebacks show local variables, and one of those may be the key.
        steps.append(structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback))
    else:
        steps += [processors.format_exc_info, processors.JSONRenderer()]
    structlog.configure(
        processors=steps,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _Logger(sys.stderr),
    )
    handler = logging.StreamHandler()
    handler.setFormatter(ProcessorFormatter(processors=[ProcessorFormatter.remove_processors_meta, *steps]))
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler], force=True)
