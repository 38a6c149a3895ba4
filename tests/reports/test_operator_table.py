from synthetic import command, first, passing, saved


def with_operators(**standings):
    report = passing()
    first(report, "OP-5").operators = standings
    return report


def test_the_table_has_a_column_for_each_run(tmp_path):
    runs = (
        with_operators(add="right", cat="refused"),
        with_operators(**{"add": "wrong", "a|b": "x"}),
    )
    lines = command("report", *saved(tmp_path, *runs), "--format", "operators").out.splitlines()
    assert lines[2] == "| All | 1 right, 1 refused | 1 wrong |"
    assert lines[3:] == ["| add | right | wrong |", "| a&#124;b | - | x |", "| cat | refused | - |"]


def test_diff_compares_operators_one_by_one(tmp_path):
    old = with_operators(add="right", cat="refused", max="refused", gone="right")
    better = with_operators(add="right", cat="right", max="raises when sharded", new="refused")
    outcome = command("diff", *saved(tmp_path, old, better))
    assert (outcome.code, "Regressions: 0, disappeared: 0, fixes: 1" in outcome.out) == (0, True)
    worse = with_operators(add="run by CPU fallback", cat="wrong", max="refused")
    outcome = command("diff", *saved(tmp_path, old, worse))
    assert (outcome.code, "Regressions: 2," in outcome.out) == (1, True)
