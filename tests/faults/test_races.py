"""A short, seeded form of `benchmarks/races.py`."""

from benchmarks import races


def test_no_call_runs_twice_on_too_few_votes_or_under_a_freeze_whoever_races_or_dies(postgres, tmp_path):
    wrong, endings, cases = races.races(postgres, tmp_path.resolve(), rounds=10, seed=2)
    assert wrong == []
    assert [ending for ending in endings if ending.startswith("unexplained")] == []
    assert 0 < sum(count for ending, count in endings.items() if ending.startswith("ran")) < 10
    assert all(cases[case] for case in ("votes taken", "grants", "freezes, each lifted", "resumes", "replicas killed"))
