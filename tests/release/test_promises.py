"""A program written against the first release keeps working, and its stores keep their answers."""

import pytest

from tests.release import answers, json_keys, surface
from tests.release.record import recorded
from tests.release.runner import the_release

POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def broken_calls(then, now):
    """Why a call that fitted the parameters `then` may not fit those of `now`, or may mean something else."""
    by_name = {name: (kind, default) for name, kind, *default in now}
    kinds = {kind for _, kind, *_ in now}
    for place, (name, kind, *default) in enumerate(then):
        if kind.startswith("VAR_"):
            if kind not in kinds:
                yield f"takes no {kind} now"
        elif name not in by_name:
            yield f"has lost {name}"
        elif kind in POSITIONAL and now[place : place + 1] and now[place][:2] != [name, kind]:
            yield f"has moved {name}"
        elif default and by_name[name][1] != default:
            yield f"has another default for {name}"
    known = {name for name, *_ in then}
    for name, kind, *default in now:
        if name not in known and not default and not kind.startswith("VAR_"):
            yield f"now needs {name}"


def test_the_comparison_of_parameters_finds_each_kind_of_break():
    then = surface.parameters(lambda a, b=1, *, c=2: None)
    assert not list(broken_calls(then, surface.parameters(lambda a, b=1, d=0, *, e=3, c=2: None)))
    for now in (
        lambda a, b=1: None,
        lambda a, d=0, b=1, *, c=2: None,
        lambda a, *, b=1, c=2: None,
        lambda a, b=1, *, c=3: None,
        lambda a, b=1, *, c=2, e: None,
    ):
        assert len(list(broken_calls(then, surface.parameters(now)))) == 1


def test_every_public_name_is_offered_with_its_arguments_and_fields():
    names, broken = surface.public_names(), []
    for path, then in recorded("names").items():
        now = names.get(path)
        if now is None or now.get("value") != then.get("value"):
            broken.append(f"{path} has gone or changed")
            continue
        broken += [f"{path} {why}" for why in broken_calls(then.get("parameters", []), now.get("parameters", []))]
        for key in ("fields", "bases"):
            broken += [f"{path} has lost {name}" for name in then.get(key, []) if name not in now.get(key, [])]
    assert not broken


def test_every_command_takes_its_arguments_and_flags():
    lines, then_lines, broken = surface.command_lines(), recorded("flags"), []
    for line, then in then_lines.items():
        now = lines.get(line)
        if now is None:
            broken.append(f"{line} has gone")
        elif now.get("switch") != then.get("switch") or now.get("default") != then.get("default"):
            broken.append(f"{line} was {then} and is {now}")
        elif then.get("repeats") and not now.get("repeats"):
            broken.append(f"{line} no longer repeats")
        elif "choices" in now and not set(then.get("choices", ["anything"])) <= set(now["choices"]):
            broken.append(f"{line} takes less")
    old_commands = {line.rpartition(" ")[0] for line in then_lines}
    for line, now in lines.items():
        if line.rpartition(" ")[0] in old_commands and now.get("required"):
            broken += [] if then_lines.get(line, {}).get("required") else [f"{line} is now required"]
    assert not broken


def test_every_json_key_is_printed_with_its_type(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PELM_CACHE", str(tmp_path / "cache"))
    json_keys.make_inputs(tmp_path)
    printed = json_keys.printed_keys()
    missing = {command: set(paths) - printed[command] for command, paths in recorded("json_keys").items()}
    assert not {command: paths for command, paths in missing.items() if paths}


@pytest.mark.parametrize("folder", answers.STORES, ids=lambda folder: folder.name)
@pytest.mark.parametrize("form", answers.FORMS)
def test_a_format_1_store_gives_every_label_and_score_that_it_gave(tmp_path, folder, form):
    given = answers.answers(folder, form, tmp_path / "store")
    for stage, expected in recorded("answers")[f"{folder.name}: {form}"].items():
        assert [answer[:2] for answer in given[stage]] == [answer[:2] for answer in expected]
        for (*_, score, top), (*_, expected_score, expected_top) in zip(given[stage], expected, strict=True):
            # Another processor's BLAS rounds float32 differently.
            assert score == pytest.approx(expected_score, abs=2e-4)
            assert top == pytest.approx(expected_top, abs=2e-4)


def test_the_release_that_tests_run_is_not_todays_code():
    release = the_release()
    files = release.python("import pelm, pelm_host; print(pelm.__file__, pelm_host.__file__, sep='\\n')").stdout
    assert all(file.startswith(str(release.folder)) for file in files.splitlines())
    assert release.pelm("--version").stdout == "pelm 0.1.0\n"
