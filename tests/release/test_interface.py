"""A program that was written against the release goes on working.

What it could rely on is taken from the installed release, and must hold for this checkout.
"""

import json
from pathlib import Path

from tests.release.tour import Tour
from tests.support.machine import Machine
from tests.support.release import released_text

# The release is fixed, so its internals may be asked.
HTTP_FIELDS_OF_THE_RELEASE = """
    import json
    from sessync.service import http_api
    takes = {"flush": http_api._Flush, "restore": http_api._Restore, "sessions": http_api._Sessions}
    print(json.dumps({
        f"{route.method} {route.resource.canonical}": getattr(
            takes.get(route.resource.canonical.removeprefix("/v1/")), "__struct_fields__", ()
        )
        for route in http_api.Api(None, None).application().router.routes()
        if route.method != "HEAD"
    }))
"""


def described(machine):
    printed = machine.sdk(Path(__file__).with_name("describe.py").read_text())
    return [{tuple(fact) for fact in facts} for facts in json.loads(printed).values()]


def test_all_that_programs_rely_on_is_still_there(release, quick, tmp_path):
    old, new = quick(Machine(tmp_path / "old").install(release)), quick(Machine(tmp_path / "new"))
    (offered, demanded), (offers, demands) = described(old), described(new)
    variables = sorted(name for subject, name in offered if subject == "variable")
    example = released_text(release, "config/config.example.yaml")

    def tour(version):
        hosts = (Machine(version.root / name, name).install(version.scripts) for name in "ab")
        return Tour(*map(quick, hosts), variables, example).facts

    old_tour, new_tour = tour(old), tour(new)

    # The tour has been everywhere that the release gives JSON, and has used each request's fields.
    toured = {subject for subject, _ in old_tour}
    with_json = {f"{subject} --json" for subject, fact in offered if fact == "--json is a flag"}
    routes = json.loads(old.sdk(HTTP_FIELDS_OF_THE_RELEASE))
    assert with_json
    assert {*with_json, *routes} <= toured
    assert {(route, f"takes {field}") for route in routes for field in routes[route]} <= old_tour

    known = {subject for subject, _ in offered}
    broken = [
        *(f"{subject}: lost {fact!r}" for subject, fact in offered - offers),
        *(f"{subject}: lost {fact!r}" for subject, fact in old_tour - new_tour),
        *(f"{subject}: needs {name}" for subject, name in demands - demanded if subject in known),
    ]
    assert not broken, "\n".join(sorted(broken))
