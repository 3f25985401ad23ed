"""The ledger: what a run has spent and reserved, and the controls that say whether it may spend more."""

from perdure.model.calls import Controls
from perdure.model.plan import Plan
from perdure.store.connection import Connection
from perdure.store.spending import Account, Amount


def open_account(connection: Connection, plan: Plan) -> None:
    earlier = connection.value(
        "SELECT SUM(spent_cost + held_cost) FROM ledgers JOIN runs ON key = run_key WHERE chain = ?", plan.chain
    )
    connection.run(
        "INSERT INTO ledgers (run_key, max_cost, earlier_cost) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
        *(plan.key, plan.options.max_cost, int(earlier or 0)),
    )


def account(connection: Connection, run_key: str) -> Account:
    [(version, paused, max_cost, stopping, *amounts)] = connection.rows(
        "SELECT controls_version, paused, max_cost, stopping, spent_tokens, spent_cost + earlier_cost, "
        "held_tokens, held_cost FROM ledgers WHERE run_key = ?",
        run_key,
    )
    return Account(
        Controls(version, bool(paused), max_cost), bool(stopping), Amount(*amounts[:2]), Amount(*amounts[2:])
    )


def move(connection: Connection, run_key: str, *, hold: Amount, spend: Amount) -> None:
    """Adds to the run's reserved and spent totals. A negative `hold` releases a reservation."""
    connection.run(
        "UPDATE ledgers SET held_tokens = held_tokens + ?, held_cost = held_cost + ?, "
        "spent_tokens = spent_tokens + ?, spent_cost = spent_cost + ? WHERE run_key = ?",
        *(hold.tokens, hold.cost, spend.tokens, spend.cost, run_key),
    )


def set_controls(connection: Connection, run_key: str, controls: Controls) -> bool:
    """Saves the controls if they are newer than the stored ones, and returns whether they were."""
    update = (
        "UPDATE ledgers SET controls_version = ?, paused = ?, max_cost = ? WHERE run_key = ? AND controls_version < ?"
    )
    return bool(connection.run(update, controls.version, controls.paused, controls.max_cost, run_key, controls.version))


def mark_stopping(connection: Connection, run_key: str) -> None:
    """Blocks the run's further requests at once, even before Temporal has told the workflow to stop."""
    connection.run("UPDATE ledgers SET stopping = TRUE WHERE run_key = ?", run_key)
