"""A vLLM worker whose indexer chooses the wrong rows, to show that a check would notice."""

from typing import Any

from vllm.v1.worker.gpu_worker import Worker

from sparse_backend.patches.checked import patch


def _with_misplaced_weights(select: Any) -> Any:
    return lambda indexer, q, weights, batch: select(indexer, q, weights.roll(1, -1), batch)


class ScrambledWorker(Worker):
    def load_model(self, *arguments: Any, **options: Any) -> None:
        target = "sparse_backend.attention.indexer:TritonIndexer.select"
        patch(target, _with_misplaced_weights, why="scramble the indexer's choice")
        super().load_model(*arguments, **options)
