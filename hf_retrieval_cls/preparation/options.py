"""The training flags that this package adds. Free of torch, like the model's."""

from dataclasses import dataclass

from ..support.options import option


@dataclass(kw_only=True)
class ScheduleOptions:
    term_interval: int = option(1, int, "t: add the EM-L or R-L term when step mod t is 0", least=1)
    freeze_embeddings: bool = option(True, bool, "leave the encoder's embeddings as they are")
    freeze_layers: int = option(
        0, int, "lower layers to leave as they are; fit may freeze half unless you give it", least=0
    )
    head_learning_rate: float | None = option(None, float, "by default 1e-3 for cls, else the encoder's", least=0)
    retriever_learning_rate: float | None = option(
        None, float, "by default the encoder's without LoRA, and at least 1e-3 where labels do not vote", least=0
    )
    fusion_learning_rate: float = option(1e-2, float, "for the rank and cut-off logits", least=0)
    architecture_learning_rate: float = option(5e-2, float, "for the search's alpha", least=0)
    key_refresh_steps: int = option(0, int, "encode the whole memory again this often; 0 for never", least=0)
    calibrate: bool = option(False, bool, "calibrate scores on unseen rows", in_fit=True, asks_for="nothing")
    balance_classes: bool = option(False, bool, "weigh classes equally in the loss", in_fit=True)
    use_label_names: bool = option(False, bool, "learn from descriptive class names", in_fit=True, asks_for="nothing")
    holdout_fraction: float = option(
        0.2,
        float,
        "the share kept out of training to measure on, in place of fit's own two folds",
        above=0,
        below=1,
        asks_for="nothing",
    )
    diagnostics: bool = option(False, bool, "add figures on the retriever to the Trainer's logs and metrics")
