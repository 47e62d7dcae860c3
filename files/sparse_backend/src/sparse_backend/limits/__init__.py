"""Refuse, with a 400, any request that would stop or stall the engine or fill the memory."""

import sys


def register() -> None:
    from sparse_backend.patches.slow_grammars import end_slow_grammars

    end_slow_grammars()
    if "uvicorn" in sys.modules:  # the engine and its workers need not import the web server
        from sparse_backend.patches.request_limits import limit_requests

        limit_requests()
