"""Checks that a request suits its script. Clients check before they start a run, and workers check again."""

from perdure.common.errors import Refused
from perdure.common.values import Json, parse_json
from perdure.model.options import Options
from perdure.model.plan import Plan
from perdure.model.providers import DEFAULT_PROVIDER
from perdure.planning.requests import Request
from perdure.script.parsed import Script
from perdure.settings.providers import PROVIDERS, spending_limit_fault


def check_request(script: Script, request: Request) -> None:
    options = request.options
    if "network" in script.meta.needs and not (options.network or options.stub or options.permissions == "full-access"):
        raise Refused(f"{script.meta.name} needs the network. Add --network.", code="not_granted")
    if "exec" in script.meta.needs and not (options.allow_exec or options.stub):
        raise Refused(f"{script.meta.name} runs commands of its own. Add --allow-exec.", code="not_granted")
    for name in () if options.stub else providers_of(script, options):
        if fault := spending_limit_fault(name, options.budget, options.max_cost):
            raise Refused(fault, code="invalid_option")
    if options.fallback_model and PROVIDERS[provider := options.provider or DEFAULT_PROVIDER].is_program:
        raise Refused(
            f"The provider {provider} cannot change an agent's model. Leave out --fallback-model.",
            code="invalid_option",
        )
    check_args(script, request.args_json)


def providers_of(script: Script | None, options: Options) -> list[str]:
    """Returns the run's default provider, followed by those that its script is statically known to select."""
    selected = [each.provider for each in script.selections if each.provider in PROVIDERS] if script else []
    return list(dict.fromkeys([options.provider or DEFAULT_PROVIDER, *filter(None, selected)]))


def needs_anthropic_key(script: Script | None, options: Options) -> bool:
    """Whether the run needs an Anthropic API key before it can start.

    Providers that are programs have their own logins. If the run uses one, a missing key is found only when a call
    needs it, and the run then pauses.
    """
    return not options.stub and providers_of(script, options) == [DEFAULT_PROVIDER]


def args_faults(document: Json, args: Json, *, is_missing: bool) -> str | None:
    """Returns how the args fail a script's inputSchema. They may be missing if the schema requires no key."""
    if document is None:
        return None
    from perdure.script.schema import Schema  # slow to import

    schema = Schema(document)
    return None if is_missing and schema.faults({}) is None else schema.faults(args, "args")


def check_args(script: Script, args_json: str | None) -> None:
    args = None if args_json is None else parse_json(args_json)
    if faults := args_faults(script.meta.input_schema, args, is_missing=args_json is None):
        raise Refused(
            f"The args do not fit the inputSchema of {script.meta.name}: {faults}. Give them with --args or --arg.",
            code="invalid_args",
        )


def check_resumable(plan: Plan) -> None:
    if plan.refusal is not None:
        raise Refused(f"{plan.run_id} never began. Fix the cause, and then: perdure schedule trigger {plan.schedule}")


def refuse_warnings(script: Script) -> None:
    if script.warnings:
        raise Refused("\n".join(map(str, script.warnings)), code="invalid_script")
