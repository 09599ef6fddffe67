"""The Parquet store. No other package knows its paths."""

from acledbias.store.folder import StoreFolder
from acledbias.store.merge import Tally, merge
from acledbias.store.transaction import Transaction, writing
from acledbias.store.views import connect, fetch

__all__ = ["StoreFolder", "Tally", "Transaction", "connect", "fetch", "merge", "writing"]
