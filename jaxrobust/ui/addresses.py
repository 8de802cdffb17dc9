"""Where the page shows each thing."""

from urllib.parse import quote, unquote, urlencode


def of_scenario(scenario_id: str) -> str:
    return f"/scenarios/{quote(scenario_id, safe=':')}"


def of_runs(scenario_id: str) -> str:
    return f"/runs?{urlencode({'scenario': scenario_id})}"


def of_run(run_id: str) -> str:
    """An id is any text. Escaping it twice keeps `/` and `..` from the browser and the router."""
    return "/runs/" + quote(quote(run_id, safe="").replace(".", "%2E"))


def run_id_in(part: str) -> str:
    """The reverse of `of_run`, once the router has unescaped `part`."""
    return unquote(part)
