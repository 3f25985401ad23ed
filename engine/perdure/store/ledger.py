"""What a run has spent and reserved, and the controls that say whether it may spend more."""

from sqlalchemy import Connection, bindparam, func, select, update

from perdure.run.calls import Controls
from perdure.run.plan import Plan
from perdure.run.spending import Account, Amount
from perdure.store.database import insert_new
from perdure.store.tables import ledgers, runs

_OF_RUN = ledgers.c.run_key == bindparam("key")
_READ = select(ledgers).where(_OF_RUN)
_MOVE = (
    update(ledgers)
    .where(_OF_RUN)
    .values(
        held_tokens=ledgers.c.held_tokens + bindparam("hold_tokens"),
        held_cost=ledgers.c.held_cost + bindparam("hold_cost"),
        spent_tokens=ledgers.c.spent_tokens + bindparam("spend_tokens"),
        spent_cost=ledgers.c.spent_cost + bindparam("spend_cost"),
    )
)


def open_account(connection: Connection, plan: Plan) -> None:
    chain = select(runs.c.key).where(runs.c.chain == plan.chain)
    earlier = select(func.sum(ledgers.c.spent_cost + ledgers.c.held_cost)).where(ledgers.c.run_key.in_(chain))
    zeros = dict.fromkeys(("controls_version", "spent_tokens", "spent_cost", "held_tokens", "held_cost"), 0)
    row = {"run_key": plan.key, "paused": False, "stopping": False, "max_cost": plan.options.max_cost, **zeros}
    connection.execute(insert_new(ledgers), {**row, "earlier_cost": int(connection.scalar(earlier) or 0)})


def account(connection: Connection, run_key: str) -> Account:
    row = connection.execute(_READ, {"key": run_key}).one()
    return Account(
        controls=Controls(row.controls_version, row.paused, row.max_cost),
        is_stopping=row.stopping,
        spent=Amount(row.spent_tokens, row.spent_cost + row.earlier_cost),
        held=Amount(row.held_tokens, row.held_cost),
    )


def move(connection: Connection, run_key: str, *, hold: Amount, spend: Amount) -> None:
    """Adds to both sums. A reservation is given back as a negative `hold`."""
    amounts = {
        "hold_tokens": hold.tokens,
        "hold_cost": hold.cost,
        "spend_tokens": spend.tokens,
        "spend_cost": spend.cost,
    }
    connection.execute(_MOVE, {"key": run_key, **amounts})


def set_controls(connection: Connection, run_key: str, controls: Controls) -> bool:
    """Whether they were newer than the stored ones."""
    older = update(ledgers).where(ledgers.c.run_key == run_key, ledgers.c.controls_version < controls.version)
    values = {"controls_version": controls.version, "paused": controls.paused, "max_cost": controls.max_cost}
    return bool(connection.execute(older.values(values)).rowcount)


def mark_stopping(connection: Connection, run_key: str) -> None:
    """No request is made from now on, even before Temporal has told the workflow."""
    connection.execute(update(ledgers).where(ledgers.c.run_key == run_key).values(stopping=True))
