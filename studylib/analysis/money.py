"""What training costs. A price is a device's alone, without its host."""

import pandas as pd

PRICE_KINDS = ("on_demand_hour", "preemptible_hour", "purchase")
# A CPU without a price of its own is priced by the core, from this rentable machine.
RENTABLE_CPU, RENTABLE_CORES = "e2-standard-2", 2


def with_prices(table: pd.DataFrame, prices: pd.DataFrame) -> pd.DataFrame:
    """Adds `usd_KIND` for all of a row's devices, and `price_source`. The first price listed wins."""
    first = prices.drop_duplicates(["device", "kind"])
    priced = table.assign(price_source="")
    for kind in PRICE_KINDS:
        listed = first[first.kind == kind].set_index("device")
        usd = table.device.map(listed.usd).astype(float) * table.n_devices
        source = table.device.map(listed.source).astype(object)
        if "cpu_cores" in table and RENTABLE_CPU in listed.index:
            by_core = table.cpu_cores.where(table.device_kind == "cpu") * listed.usd[RENTABLE_CPU] / RENTABLE_CORES
            source = source.mask(usd.isna() & by_core.notna(), f"estimated from {RENTABLE_CPU}")
            usd = usd.fillna(by_core)
        priced[f"usd_{kind}"] = usd
        priced["price_source"] = priced.price_source.mask(priced.price_source == "", source.fillna(""))
    return priced


def rental_cost(table: pd.DataFrame, prices: pd.DataFrame, seconds: pd.Series) -> pd.DataFrame:
    """Adds what `seconds` of each row's devices cost, on demand and preemptible."""
    priced = with_prices(table, prices)
    return priced.assign(
        on_demand_usd=priced.usd_on_demand_hour * seconds / 3600,
        preemptible_usd=priced.usd_preemptible_hour * seconds / 3600,
    )
