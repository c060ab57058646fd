"""With `-v`, the analytical tests end with a table of what they measured."""

import pytest


@pytest.fixture
def report(record_property):
    """`report(order=..., error=...)` adds figures to the test's row."""
    return lambda **figures: record_property(
        "measured", {name: float(value) for name, value in figures.items()}
    )


def pytest_terminal_summary(terminalreporter, config):
    results = terminalreporter.getreports("passed") + terminalreporter.getreports("failed")
    rows = [
        (result.nodeid.rpartition("/")[2], figures)
        for result in results
        for key, figures in result.user_properties
        if key == "measured"
    ]
    if rows and config.get_verbosity() > 0:
        terminalreporter.section("measured")
        for test, figures in rows:
            listed = ", ".join(f"{name} {value:.4g}" for name, value in figures.items())
            terminalreporter.line(f"{test}: {listed}")
