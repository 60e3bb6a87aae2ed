"""Keeps each released import path working after its module has moved."""

import sys
import warnings
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

#: By package: each module that is gone, the modules that hold its names, and any `Old=New` names.
MOVED = {
    "sqlverdict": {
        "cli.serve": "cli.main",
        "cli.variant": "cli.main",
        "client.batching": "client.client",
        "lifeline": "parent_death",
        "scorer": "client.scorer",
        "server.frameworks.bodies": "protocol.frameworks",
        "server.frameworks.judging": "server.frameworks",
        "server.frameworks.routes": "server.frameworks",
        "server.frameworks.transcript": "server.frameworks",
        "server.labels": "tasks.labels errors",
        "server.metrics": "server.monitoring",
        "server.openapi": "server.access",
        "server.routes": "server.app",
        "session": "client.session",
        "tasks.descriptions": "tasks.formats.benchmarks",
        "tasks.fields": "tasks.records tasks.files",
        "tasks.golds": "tasks.records",
        "tasks.hardness": "tasks.formats.benchmarks",
        "tasks.hub": "tasks.formats.hub",
        "tasks.instructions": "tasks.prompts",
        "tasks.parquet": "tasks.formats.parquet",
        "tasks.scoring": "evaluation.metrics",
        "tasks.splits": "tasks.files",
        "tasks.tables": "tasks.formats.tables",
        "tasks.text": "tasks.formats.text",
        "tasks.writing": "tasks.files",
        "verifier": "client.verifier",
        "verify.backlog": "workers.scheduler Backlog=Scheduler",
        "verify.cache": "caches",
        "verify.catalog": "engines.sqlite.catalog",
        "verify.compare.bird": "compare.modes difference=bird_difference",
        "verify.compare.columns": "compare.columns",
        "verify.compare.credit": "compare.credit",
        "verify.compare.fair": "compare.fair",
        "verify.compare.numbers": "compare.numbers",
        "verify.compare.pairing": "compare.columns",
        "verify.compare.rows": "compare.rows",
        "verify.compare.spider": "compare.spider",
        "verify.compare.wording": "compare.wording",
        "verify.connection": "engines.sqlite.connection sql.statement",
        "verify.extract": "sql.extraction.extract",
        "verify.failure": "answer",
        "verify.fuse": "engines.cpu_timer Fuse=CpuTimer",
        "verify.given_rows": "judging.golds",
        "verify.gold": "judging.golds",
        "verify.inspection": "judging.audit.auditor Inspector=Auditor",
        "verify.judge": "judging.judge",
        "verify.limits": "engines.limits",
        "verify.messages": "messages",
        "verify.operations": "workers.operations messages",
        "verify.outline": "sql.outline",
        "verify.pool": "workers.pool",
        "verify.process": "workers.process",
        "verify.prose": "sql.extraction.bare_sql",
        "verify.sandbox": "engines.sqlite.sandbox answer engines.limits",
        "verify.schema": "engines.sqlite.schema answer",
        "verify.scripts.builds": "engines.sqlite.builds",
        "verify.scripts.running": "engines.sqlite.scripts",
        "verify.scripts.text": "engines.sqlite.scripts",
        "verify.snapshot": "engines.sqlite.snapshot",
        "verify.spellings": "engines.sqlite.catalog",
        "verify.statement": "sql.statement",
        "verify.ties": "compare.ties",
        "verify.variants.check": "engines.sqlite.variants.check engines.base Checker=SqliteVariants",
        "verify.variants.filling": "engines.sqlite.variants.population "
        "engines.sqlite.variants.drawing Filling=Population",
        "verify.variants.formats": "engines.sqlite.variants.formats",
        "verify.variants.layout": "engines.sqlite.variants.layout",
        "verify.variants.mutants": "engines.sqlite.variants.mutants",
        "verify.variants.plan": "engines.sqlite.variants.plan",
        "verify.variants.reading": "engines.sqlite.variants.analysis Reading=Analysis "
        "read_query=analyse_query",
        "verify.variants.references": "engines.sqlite.variants.references",
        "verify.variants.rephrasings": "engines.sqlite.variants.mutants",
        "verify.variants.sample": "engines.sqlite.variants.sample",
        "verify.variants.scratch": "engines.sqlite.variants.scratch",
        "verify.variants.search": "engines.sqlite.variants.search answer",
        "verify.variants.store": "engines.sqlite.variants.store Variants=VariantStore",
        "verify.variants.targets": "engines.sqlite.variants.targets",
        "verify.worker": "workers.worker",
    },
    "sqlverdict_train": {
        "answers": "kinds.sql",
        "cli.session": "cli.startup",
        "cli.trained": "cli.startup open_answerer=open_generator",
        "config.data": "config.sections",
        "config.recipe": "config config.sections",
        "config.report": "config.sections",
        "config.section": "config.sections",
        "examples": "kinds.sets kinds kinds.base kinds.gsm8k",
        "final_answer": "rewards.final_answer",
        "hooks.best_checkpoint": "hooks.builtin.validation",
        "hooks.clock": "hooks.base",
        "hooks.custom": "hooks.runtime.selection",
        "hooks.dead_run": "hooks.builtin.monitoring",
        "hooks.early_stopping": "hooks.builtin.validation",
        "hooks.entropy": "hooks.builtin.schedules",
        "hooks.final_checkpoint": "stages.fitting",
        "hooks.gold_fallback": "hooks.builtin.groups",
        "hooks.learning_rate": "hooks.builtin.schedules",
        "hooks.mutual_information": "hooks.builtin.mutual_information",
        "hooks.recording": "hooks.runtime.recording",
        "hooks.rollout_filter": "hooks.builtin.groups",
        "hooks.rollouts": "hooks.base Lesson=ForcedCompletion",
        "hooks.runner": "hooks.runtime.runner",
        "hooks.samples": "hooks.builtin.monitoring",
        "hooks.saved_state": "hooks.runtime.runner",
        "hooks.selection": "hooks.runtime.selection",
        "hooks.timing": "hooks.runtime.recording",
        "hooks.undisturbed": "modeling.generation undisturbed=eval_mode",
        "hooks.validation": "hooks.builtin.validation",
        "hooks.warnings": "hooks.builtin.monitoring",
        "launch.checks": "supervisor.commands",
        "launch.commands": "supervisor.commands config.loading",
        "launch.keeper": "supervisor.reaper",
        "launch.nodes": "supervisor.nodes",
        "launch.plan": "supervisor.commands",
        "launch.programs": "supervisor.processes",
        "launch.rollout": "supervisor.processes config.loading",
        "recipes.loading": "config.loading",
        "recipes.problems": "kinds.gsm8k",
        "recipes.sources": "kinds.sets kinds.base kinds.sql",
        "reports.drawing": "reports.page",
        "reports.history": "reports.reading",
        "reports.run": "reports.run_report Run=RunReport",
        "reports.state": "reports.run_report",
        "reports.time_use": "reports.charts",
        "rewards.selection": "kinds.grading kinds.base",
        "runs.attempts": "supervisor.run",
        "runs.changes": "run_folder.claim",
        "runs.checkpoints": "run_folder.checkpoints SEAL_FOLLOWS=MANIFEST_FOLLOWS",
        "runs.children": "supervisor.processes stages.__main__",
        "runs.claim": "run_folder.claim",
        "runs.folder": "run_folder.layout",
        "runs.following": "supervisor.nodes",
        "runs.full_disk": "run_folder.storage",
        "runs.metrics": "run_folder.metrics",
        "runs.ownership": "run_folder.checkpoints run_folder.claim",
        "runs.run_log": "run_folder.state",
        "runs.saved_models": "run_folder.saved_models",
        "runs.seals": "run_folder.checkpoints SEAL=MANIFEST seal=write_manifest "
        "sealed_files=manifest_files",
        "runs.shapes": "run_folder.integrity",
        "runs.storage": "run_folder.storage",
        "runs.summary": "run_folder.integrity",
        "runs.supervisor": "supervisor.run",
        "scoring": "kinds.grading reports.reading",
        "service": "kinds.reward_server",
        "sft_targets": "kinds.sets",
        "stages.devices": "modeling.devices",
        "stages.generation": "modeling.generation Answerer=SavedModelGenerator",
        "stages.grpo_trainer": "stages.grpo",
        "stages.lessons": "stages.grpo write_lessons=teacher_force",
        "stages.models": "modeling.models",
        "stages.resuming": "stages.fitting",
        "stages.saving": "stages.fitting",
        "stages.sharing.attention": "modeling.shared_prefix.attention",
        "stages.sharing.batches": "modeling.shared_prefix.trainer",
        "stages.sharing.decoding": "modeling.shared_prefix.decoding",
        "stages.sharing.scoring": "modeling.shared_prefix.log_probs",
        "stages.sharing.trainer": "modeling.shared_prefix.trainer",
        "stages.sharing.tree": "modeling.shared_prefix.attention",
    },
}


class _Importer:
    """Last on `sys.meta_path`, so it is asked only for modules that have no file."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        package, _dot, old = name.partition(".")
        table = MOVED.get(package, {})
        is_package = any(other.startswith(f"{old}.") for other in table)
        if old not in table and not is_package:
            return None
        return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, _spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        package, _, old = module.__name__.partition(".")
        entries = MOVED[package].get(old, "").split()
        homes = [f"{package}.{entry}" for entry in entries if "=" not in entry]
        for home in reversed(homes):
            names = vars(import_module(home))
            vars(module).update({name: names[name] for name in names if not name.startswith("__")})
        for was, now in (entry.split("=") for entry in entries if "=" in entry):
            setattr(module, was, getattr(module, now))
        if homes:
            message = f"{module.__name__} has moved; import from {' or '.join(homes)}"
            warnings.warn(message, DeprecationWarning, stacklevel=2)


def install() -> None:
    sys.meta_path.append(_Importer())
