"""A job on a server: which rows may share a call, and how many calls may be in flight."""

from __future__ import annotations

from dataclasses import replace

from sigserve.codecs.csv.options import Note
from sigserve.engines.remote import batches
from sigserve.engines.remote.served import ServedModel
from sigserve.engines.runner import Runner
from sigserve.errors import InputError
from sigserve.probing.draws import Sampling
from sigserve.recipes.choices import RECIPE_KEY
from sigserve.scoring import idle_flags
from sigserve.scoring.calling import Caller, Calls
from sigserve.scoring.plan import Plan

_MOST_ROWS_IN_A_CALL = 256
_UNTOLD = "The server does not say whether the model has state"


def planned(plan: Plan) -> Plan:
    """Pieces are what is in flight at once, so each is one batch."""
    if plan.choices.samples and plan.signature == RECIPE_KEY:
        raise InputError("--samples does not go with a server's recipe in `score`. Score the model's files.")
    rows = plan.batch_rows if plan.is_batch_size_given else min(plan.batch_rows, _MOST_ROWS_IN_A_CALL)
    return replace(plan, batch_rows=rows, batches_per_piece=max(_MOST_ROWS_IN_A_CALL // rows, 1))


def require_seed_positions(model: ServedModel) -> None:
    if not model.connection.profile.takes_seed_position:
        raise InputError(
            f"{model.location} cannot give each row draws of its own from a seed, as a current sigserve "
            "server does. Leave out --seed, or score the model's files."
        )


def require_states_for_groups(model: ServedModel, batch_rows: int | None) -> None:
    """Without sequences, groups only keep windows apart. Whoever asks for batches says there is no state."""
    if model.shares_state and not model.connection.profile.has_sequences:
        raise InputError(f"{model.location} has one state for all rows, so --group needs the model's files.")
    if model.connection.profile.has_state is None and (batch_rows or 1) == 1:
        raise InputError(
            f"{_UNTOLD}, which all groups would share. If it has, --group needs the model's files. If it has "
            f"none and the groups are for windows, add --batch-size {_MOST_ROWS_IN_A_CALL}."
        )


def require_resumable(model: ServedModel, plan: Plan) -> None:
    if model.connection.profile.has_state is None and not plan.is_batch_size_given:
        raise InputError(
            f"{_UNTOLD}, which the rows since the last checkpoint would change twice. If it has none, resume "
            f"with --batch-size {_MOST_ROWS_IN_A_CALL}, or with --batch-size 1 if it draws random numbers."
        )


def calls_to(model: ServedModel, plan: Plan, engine: Runner) -> Calls:
    signature, connection = model.signatures[plan.signature], model.connection
    has_state, workers = connection.profile.has_state, connection.options.concurrency
    notes = []
    if has_state is None and plan.is_batch_size_given and plan.batch_rows > 1 and not plan.choices.samples:
        engine = batches.Watched(engine, model.location)
    elif has_state is None:
        has_state = True  # any trial would change a state, and so the answers
        if not (plan.is_batch_size_given or plan.choices.samples):
            advice = f"If it has none, --batch-size {_MOST_ROWS_IN_A_CALL} is much faster."
            notes.append(Note("state", f"{_UNTOLD}, so rows are sent one at a time, in order. {advice}"))
    why = batches.why_not_batched(model, signature, plan.is_batch_size_given)
    if why and plan.is_batch_size_given and plan.batch_rows > 1:
        notes.append(idle_flags.idle("--batch-size", f"rows are sent one by one. {why.rstrip('.')}"))
    is_alone = why or has_state or plan.choices.sampling != Sampling()
    joinable = None if is_alone else {spec.tensor: spec.shape for spec in signature.inputs.values()}
    caller = Caller(model, engine, batches.TriedBatches(engine, model.location), plan, joinable)
    return Calls(caller, 1 if is_alone else plan.batch_rows, 1 if has_state else workers, notes)
