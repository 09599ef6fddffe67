"""The columns of an event."""

import polars as pl

EVENT_SCHEMA = pl.Schema(
    {
        "country": pl.String,
        "event_id": pl.String,
        "event_date": pl.Date,
        "gold": pl.String,
        "actor1": pl.String,
        "actor2": pl.String,
        "actor_group": pl.String,
        "notes": pl.String,
        "note_tag": pl.String,
        "year": pl.Int32,
        "time_precision": pl.Int32,
        "disorder_type": pl.String,
        "event_type": pl.String,
        "sub_event_type": pl.String,
        "assoc_actor_1": pl.String,
        "inter1": pl.Int8,
        "assoc_actor_2": pl.String,
        "inter2": pl.Int8,
        "interaction": pl.String,
        "civilian_targeting": pl.String,
        "iso": pl.Int32,
        "region": pl.String,
        "admin1": pl.String,
        "admin2": pl.String,
        "admin3": pl.String,
        "location": pl.String,
        "latitude": pl.Float64,
        "longitude": pl.Float64,
        "geo_precision": pl.Int32,
        "source": pl.String,
        "source_scale": pl.String,
        "fatalities": pl.Int32,
        "tags": pl.String,
        "population_best": pl.Int32,
        "timestamp": pl.Int64,
        "event_key": pl.UInt64,
        "text_hash": pl.UInt64,
    }
)
DERIVED_COLUMNS = ("actor_group", "note_tag", "event_key", "text_hash")
UNKNOWN_COUNTRY = "unknown"
