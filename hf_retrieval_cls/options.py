"""The flags of the model and of its training, which can be listed and checked before torch loads."""

from dataclasses import dataclass

from .inference.readouts import READOUTS
from .memory.labels import LabelSpace, label_space
from .memory.rows import VIEWS
from .support import IS_SHIPPED_COPY, UsageError, check_fields, option

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
OBJECTIVES = ("none", "static", "joint", "em-l", "r-l")
FUSIONS = ("none", "reranker", "ordered-mask", "search", "concat")
POOLINGS = ("mean", "first", "mask", "max", "mean-sqrt", "weighted-mean", "last")
HEADS = ("cls", "prompt", "prototype")
CANDIDATES = ("none", "reranker", "ordered-mask")
PROJECTIONS = ("query", "key", "value")


@dataclass(kw_only=True, repr=False, eq=False)
class ModelOptions:
    objective: str = option("r-l", str, "how the retriever is trained", choices=OBJECTIVES, asks_for="mixture")
    fusion: str = option("none", str, "how corpus neighbors enter the encoder", choices=FUSIONS, asks_for="mixture")
    readout: str = option(
        "mixture", str, "how scores are read from the memory", choices=READOUTS, in_fit="kernel", asks_for="nothing"
    )
    head: str | None = option(
        None, str, "the classifier; by default it follows the encoder", choices=HEADS, asks_for="mixture"
    )
    template: str | None = option(
        None, str, "a prompt with {text}, {mask} and, for pairs, {text_pair}", asks_for="mixture"
    )
    blend_pairs: bool = option(False, bool, "drop the first text's full stop and the second's opening capital")
    label_words: dict[str, str] | None = option(
        None, dict, "each class's word for the mask; by default its name", asks_for="mixture"
    )
    pooling: str | None = option(None, str, "how tokens become one vector", choices=POOLINGS, asks_for="nothing")
    prefix: str | None = option(
        None, str, "put before every text, as 'query: ' for e5; by default the encoder's own", asks_for="nothing"
    )
    question: str | None = option(
        None, str, "what an instruction-tuned encoder is asked about each text", asks_for="nothing"
    )
    views: list[str] | None = option(
        None,
        str,
        "what a key may have beside the encoder's vector; by default the data chooses",
        many=True,
        choices=VIEWS,
        asks_for="nothing",
    )
    long_texts: str | None = option(
        None,
        str,
        "how a text of over max_length tokens is read; in chunks, unless fit chooses openings",
        choices=("chunk", "opening", "truncate"),
        asks_for="nothing",
    )
    clean_mail: bool | None = option(
        None,
        bool,
        "read a text without markup, quoted mail, links and long numbers; on for a new model",
        asks_for="nothing",
    )
    max_length: int = option(256, int, "tokens per input or chunk, template included", least=8, asks_for="nothing")

    num_neighbors: int = option(
        5,
        int,
        "the examples that an explanation lists; in the mixture, also those that vote (m)",
        least=1,
        asks_for="nothing",
    )
    use_memory_labels: bool = option(
        True, bool, "let the memory's labels vote; off is the paper's setting", asks_for="mixture"
    )
    label_bonus: float = option(
        1.0, float, "what a neighbor adds to the logit of its label", least=0, asks_for="mixture"
    )
    class_mean_weight: float | None = option(
        None, float, "factor of the class-mean cosine in the logits", above=0, asks_for="mixture"
    )
    similarity: str = option(
        "cosine", str, "the learned retriever's score", choices=("cosine", "dot"), asks_for="mixture"
    )
    retriever_temperature: float = option(0.1, float, "divides the retriever's score", above=0, asks_for="mixture")
    static_metric: str = option(
        "bm25", str, "the static retriever's score", choices=("tf-idf", "bm25", "encoder"), asks_for="mixture"
    )
    reencode_neighbors: bool = option(False, bool, "encode the m neighbors again in training, with gradient")

    ranking_form: str = option("listwise", str, "the R-L term", choices=("listwise", "hinge", "pairwise"))
    listwise_reach: str = option(
        "encoder", str, "what the listwise term trains, where labels vote", choices=("encoder", "retriever")
    )
    em_form: str = option("paper", str, "the EM-L term", choices=("paper", "textbook"))
    margin: float = option(0.1, float, "delta of the hinge and pairwise terms", least=0)
    term_weight: float = option(1.0, float, "lambda, the weight of the EM-L or R-L term", least=0)
    likelihood_weight: float = option(1.0, float, "the weight of the cross-entropy (Eq. 2) in training", least=0)

    fusion_k: int | None = option(None, int, "corpus neighbors per text: 64, or 8 for concat", least=1, below=1025)
    fusion_scale: float = option(1.0, float, "factor of the fused vector", least=0)
    fusion_layers: list[int] | None = option(None, int, "layers to fuse in, from 0; by default all", many=True, least=0)
    fusion_projections: list[str] | None = option(
        None, str, "projections to fuse in; by default key,value", many=True, choices=PROJECTIONS
    )
    fusion_candidates: list[str] | None = option(
        None, str, "what search chooses among; by default all", many=True, choices=CANDIDATES
    )
    gumbel_temperature: float = option(1.0, float, "tau of the ordered mask", above=0)
    concat_max_length: int = option(512, int, "tokens per input with concatenated neighbors", least=8)
    query_encoder: str | None = option(None, str, "the frozen encoder; by default the corpus's or the model's own")
    query_layers: int | None = option(None, int, "first layers that it keeps; by default a third", least=1)
    multi_label: bool = False  # its flag is among the reading options

    def check_options(self) -> None:
        check_fields(self, ModelOptions)
        if self.template is not None and not IS_SHIPPED_COPY:  # a saved model's template cannot be changed
            from .encoding.tokens import check_template

            check_template(self.template, needs_mask=self.head == "prompt" or self.pooling == "mask")
        if self.question is not None and not self.question.strip():
            raise UsageError("question is blank. Write one, such as 'Is the customer complaining?', or leave it out.")
        if self.head == "prompt" and self.pooling not in (None, "mask"):
            raise UsageError(f"pooling={self.pooling!r} cannot feed the prompt head. Leave pooling out.")
        if self.label_words and self.head not in (None, "prompt"):
            raise UsageError(f"label_words has no use with head={self.head!r}. Leave it out, or use head='prompt'.")
        if self.fusion_candidates is not None and len(self.fusion_candidates) < 2:
            raise UsageError(f"fusion_candidates={self.fusion_candidates} leaves nothing to search. Give two or three.")
        if self.likelihood_weight == 0 and not (self.has_term and self.term_weight):
            raise UsageError("likelihood_weight=0 leaves no loss. Use objective 'em-l' or 'r-l' with a term_weight.")

    @property
    def space(self) -> LabelSpace:
        return label_space(self.multi_label)

    @property
    def has_term(self) -> bool:
        return self.objective in ("em-l", "r-l")

    @property
    def reads_labels(self) -> bool:
        """Whether the memory's labels take part in a prediction."""
        return self.head == "prototype" or (self.use_memory_labels and self.objective != "none")

    @property
    def has_unlabelled_neighbors(self) -> bool:
        """Whether the memory counts only through its neighbors' vectors, as in Yu et al."""
        return self.objective != "none" and not self.reads_labels

    @property
    def has_static_keys(self) -> bool:
        return self.objective == "static" and self.static_metric == "encoder"

    @property
    def has_query_encoder(self) -> bool:
        return self.fusion != "none" or self.has_static_keys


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
