"""The two papers. Read this first: it says which function computes what. docs/papers.md has the reasons and results.

EM-L and R-L: Yu et al. (2023), "Retrieval-Augmented Few-shot Text Classification". All training goes through it.

    Eq. 1   P(y | x), the mixture of the neighbors' votes    objectives.mixture, over the votes of mixture.Mixture
    Eq. 2   the cross-entropy                                objectives.likelihood_loss
    Eq. 3   the static retriever                             mixture.Mixture._static_scores, mixture.LexicalIndex
    Eq. 4   the learned retriever                            mixture.ProjectedKeys.scores
    Eq. 5   P(y | x, z), by a prompt or a classifier         heads.PromptHead, heads.ClsHead
    Eq. 6   the posterior of each neighbor                   objectives.posterior
    Eq. 7   EM-L's term                                      objectives.em_loss, objectives.textbook_em_loss
    Eq. 8   R-L's term                                       objectives.hinge_loss, objectives.pairwise_loss
            its listwise form, which is ours                 objectives.listwise_loss
            the choice among these terms                     mixture.Mixture._retrieval_term
    Eq. 9   the loss, with the term added                    objectives.total_loss
    Eq. 10  Kendall's tau                                    objectives.kendall_tau

ReFusion: Wu et al. (2024), "Improving Natural Language Understanding with Computation-Efficient Retrieval
Representation Fusion". It adds the vectors of the nearest unlabelled texts to the encoder's layers.

    the corpus and its search                                corpus.Corpus, corpus.CorpusRetrieval
    building a corpus                                        indexing.build_corpus
    the reranker and the ordered mask                        fusion.Fusion.rank_weights, fusion.ordered_mask
    adding the fused vector to a projection                  fusion.Fusion.adding
    the search for each site's ranker                        search.ArchitectureSearch
"""

from ..support import require_transformers

require_transformers()  # ahead of any module here, for the reason that model/__init__.py gives
