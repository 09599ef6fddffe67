from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import acledbias as ab
from acledbias.actors import GROUPINGS
from acledbias.data.sampling import allocate, draw_sample
from tests.helpers import keywords, noise, one


def members(store, name, **options):
    return store.sample(name, **options).join(store.read("events"), on="event_key")


def test_half_and_half_with_types_in_proportion(filled):
    drawn, events = members(filled, "s", size=200), filled.read("events")
    for group in ("state", "non_state"):
        own, pool = drawn.filter(actor_group=group), events.filter(actor_group=group)
        assert own.height == 100
        assert (1 / own["inclusion_probability"]).sum() == pytest.approx(pool.height)
        for gold, count in pool["gold"].value_counts().iter_rows():
            assert abs(own.filter(gold=gold).height - 100 * count / pool.height) < 1


def test_other_mixes(filled):
    assert set(
        members(filled, "b", size=48, mix="balanced").filter(actor_group="non_state")["gold"].value_counts()["count"]
    ) == {4}
    assert members(filled, "r", size=100, mix="rich")["gold"].is_in(["V", "B"]).mean() == 0.8


def test_row_order_does_not_matter_and_the_seed_does(filled, export, tmp_path):
    other = ab.Store(tmp_path / "other")
    other.ingest([export[300:].reverse(), export[:300].reverse()])
    assert filled.sample("s", size=50).equals(other.sample("s", size=50))
    assert not filled.sample("s", size=50).equals(other.sample("t", size=50, seed=1))
    with pytest.raises(ab.InputError, match="--replace"):
        filled.sample("s", size=60)


def test_events_are_drawn_as_often_as_their_inclusion_probability_says(filled):
    events, runs = filled.read("events").sort("event_id")[:40], 300
    drawn = pl.concat(
        draw_sample(events, size=16, seed=seed, mix="proportional", grouping=GROUPINGS["actor1"], taxonomy=ab.ACLED)
        for seed in range(runs)
    )
    for _, chance, count in drawn.group_by("event_id", "inclusion_probability").len().iter_rows():
        assert count / runs == pytest.approx(chance, abs=1.2 * noise(chance, runs))


def test_a_small_group_gives_a_smaller_sample_and_says_so(cli, filled):
    state = filled.read("events").filter(actor_group="state").height
    outcome = cli("sample", "s", "--size", 600, "--format", "csv")
    assert f"only {state} state events of the 300 wanted" in outcome.err
    assert outcome.table["events"].sum() == state + 300


def test_dates_and_countries(store):
    store.ingest(ab.synthetic_events(2000, countries=3))
    country = store.partitions("events", "country")[0]
    drawn = members(store, "s", size=20, country=country.upper(), start="2021-01-01", end="2021-12-31")
    assert (set(drawn["country"]), set(drawn["year"])) == ({country}, {2021})
    assert store.sample("each", size=20)["country"].value_counts()["count"].to_list() == [20] * 3


def test_other_groupings_in_sample_and_analyze(filled):
    filled.predict(keywords)
    events = filled.read("events")
    involved = events.filter((pl.col("inter1") == 1) | (pl.col("inter2") == 1)).height
    assert (
        one(filled.analyze("fairness", grouping="involved"), "group_size", term="state_involved")["estimate"]
        == involved
    )
    assert "rebel_group" in filled.analyze("fairness", grouping="type").filter(metric="adjusted_spd")["versus"]
    names = events["actor1"].unique().sort()
    Path("own.csv").write_text(
        "actor;group\n"
        + "\n".join(
            f"{name.upper()};{'Army' if 'Military' in name else 'rest'}" for name in names.sort(descending=True)
        )
    )
    assert members(filled, "own", size=40, grouping="own.csv")["actor1"].str.contains("Military").sum() == 20
    assert set(filled.analyze("fairness", grouping="own.csv").filter(metric="spd")["versus"]) == {"army"}


@given(
    st.integers(0, 300),
    st.dictionaries(st.sampled_from("abcdef"), st.tuples(st.integers(1, 90), st.floats(0.01, 50)), min_size=1),
)
def test_allocation_fills_the_size_and_leaves_no_stratum_out(size, strata):
    available = {name: count for name, (count, _) in strata.items()}
    places = allocate(size, available, {name: weight for name, (_, weight) in strata.items()})
    assert sum(places.values()) == min(size, sum(available.values()))
    assert all((size >= len(strata)) <= places[name] <= available[name] for name in strata)


def test_synthetic_events_are_seeded_varied_and_say_what_they_are():
    events = ab.synthetic_events(3000, countries=5)
    assert events.equals(ab.synthetic_events(3000, countries=5))
    assert not events.equals(ab.synthetic_events(3000, countries=5, seed=1))
    assert (events.width, events["event_type"].n_unique(), set(events["tags"])) == (31, 6, {"synthetic"})
    assert events["notes"].n_unique() > 2990
