"""Every option of Vowpal Wabbit 9.11: what it takes, or why a job may not give it.

A worker without a sandbox runs these jobs for any user, so no option may reach a file or a socket. Only what
is listed as allowed gets through, whatever another version of the program may add.
"""

from enum import Enum


class Kind(Enum):
    FLAG = "no value"
    INTEGER = "a whole number"
    NUMBER = "a number"
    TEXT = "one value"
    LIST = "one value or several"
    OUTPUT = "one file name or none"
    """The name is dropped, since the service names the file."""


_FORGETS = "Vowpal Wabbit does not predict with the saved model what it had learnt"

_ALLOWED = {
    Kind.FLAG: """
        active_cover adaptive adax all_slots_loss baseline baseline_challenger_cb batch_sz_no_doubling bfgs
        binary cb_adf cb_discrete cb_dro cb_explore_adf cb_explore_pdf cb_force_legacy cb_sample cbify_cs
        cbify_ldf cbify_reg cbzo ccb_explore_adf ccb_no_slot_index chain_hash challenger_epsilon check_enabled
        coin compete confidence confidence_after_training conjugate_gradient constant_epsilon constraints
        cost_to_go cs_absolute_loss csoaa_rank debug_reversed_learn direct dont_output_best_constant dropout
        dsjson elim emt epsilon_decay eval exclude_eval explore_eval first_only fixed_significance_level
        flip_loss_sign freegrad ftrl get_pmf global_only greedify hessian_on hexfloat_weights holdout_off
        inpass interaction_update invariant json ksvm large_action_space las_hint_explicit_simd learn_at_leaf
        leave_duplicate_interactions lrqdropout max meanfield multitask no_bias_regularization no_predict
        no_progress noconstant node_only normal_weights normalized nounif oas old_style_labels one_learner
        online oracular para_active per_model_save_load permutations pistol plt_force_load_legacy_model
        pool_greedy predict_only_model preserve_performance_counters probabilities project random_weights
        randomized_routing rank_all regcb regcbopt restart reward_as_cost sample_pdf save_resume scores
        search_graph_directed search_graph_no_structure search_graph_separate_learners search_linear_ordering
        search_no_caching search_span_bilou search_use_passthrough_repr search_xv sgd sim_bandit simulation
        slates softmax sort_features sparse_weights squarecb stage_poly strict_parse svrg synthcover
        truncated_normal_weights two_pass_svd unweighted_marginals update_before_learn warm_cb_cs
        warm_start_update
    """,
    Kind.INTEGER: """
        action_cache_slack automl bag batch_sz bit_precision block_size bonferroni_denominator boosting
        bootstrap cats cats_pdf cats_tree cb cb_explore cb_to_cbadf cbify choices_lambda
        corrupt_type_warm_start cover cs_active csoaa default_lease degree domination dream_at_update
        dream_repeats early_terminate ect emt_leaf emt_tree epoch_size error example_queue_limit first
        hash_seed holdout_after holdout_period indexing interaction kary_tree lambda_scheme
        leaf_example_multiplier learn log_multi loss_option loss_report max_actions max_candidates max_depth
        max_labels max_number_of_labels mem min_champ_examples min_labels min_scope model_count multilabel_oaa
        new_mf nn num_label oaa oaa_subsample ot overwrite_label passes plt pmf_to_pdf pool_size
        priority_challengers random_seed rank recall_tree replay_b replay_b_count replay_c replay_c_count
        replay_m replay_m_count reprocess ring_size rnd root_label search search_graph_num_loops
        search_history_length search_kbest search_max_bias_ngram_length search_max_branch
        search_max_quad_ngram_length search_order search_passes_per_policy search_rollout_num_steps
        search_span_multipass search_total_nb_policies search_trained_nb_policies shift_model_bounds
        sketch_size stage_size subsample swap_resistance synthcoversize thread_pool_size top_k top_K
        transition_system tree_bandwidth warm_cb warm_start
    """,
    Kind.NUMBER: """
        alpha alpha_inverse automl_significance_level bandwidth bern_hyper beta_scale cb_c_alpha cb_c_tau
        cb_dro_alpha cb_dro_tau cb_dro_wmax cb_max_cost cb_min_cost clip_p constant corrupt_prob_warm_start
        cost cost_max cost_min decay decay_learning_rate entity_cost epsilon epsilon_decay_significance_level
        expectile_q fepsilon flipschitz_const ftrl_alpha ftrl_beta gamma gamma_exponent gamma_scale
        initial_denominator initial_epsilon initial_numerator initial_t initial_weight l1 l1_state l2 l2_state
        lambda learning_rate learning_rate_cnt logistic_max logistic_min loss0 loss1 loss_01_ratio
        lr_multiplier max_prediction max_value mellowness min_prediction min_value multiplier negative_weight
        power_t psi quantile_tau radius range_c relation_cost relation_none_cost rnd_alpha rnd_invlambda
        sched_exponent search_active_verify search_alpha search_beta search_condition_feature_value
        search_perturb_oracle search_subsample_time skip_cost spanner_c sparse_l2 synthcoverpsi target_rate
        termination threshold tol_x
    """,
    Kind.TEXT: """
        affix alg bs_type cb_type csoaa_ldf emt_initial emt_router emt_scorer hash id interact
        interaction_type kernel ldf_override link loss_function lrqfa marginal multiworld_test named_labels
        normalize opt_func oracle_type policy priority_type progress random_init search_interpolation
        search_metatask search_neighbor_features search_rollin search_rollout search_task wap_ldf
    """,
    Kind.LIST: """
        classweight cubic experimental_full_name_interactions feature_limit ignore
        ignore_features_dsjson_experimental ignore_linear interactions keep lrq ngram quadratic redefine skips
        spelling
    """,
    Kind.OUTPUT: "invert_hash readable_model",
}
_REFUSED = {
    "the service supplies the data, as text or JSON, and has all of it read": """
        data examples initial_pass_length compressed no_stdin flatbuffer csv csv_header csv_no_file_header
        csv_ns_value csv_separator
    """,
    "the service makes the cache whenever there are several passes": """
        cache cache_file kill_cache
    """,
    "the service saves the model, and a job starts from another with `init`": """
        final_regressor initial_regressor save_per_pass
    """,
    "the service sets up the cluster, so set the job's `nodes` instead": """
        span_server span_server_port total node unique_id
    """,
    "it reads or writes a file on the worker": """
        audit_regressor csv_trace dictionary dictionary_path dump_json_weights_experimental
        dump_json_weights_include_extra_online_state_experimental
        dump_json_weights_include_feature_names_experimental epsilon_decay_audit extra_metrics feature_mask
        input_feature_regularizer output_feature_regularizer_binary output_feature_regularizer_text
        search_allowed_transitions search_save_every_k_runs verbose_metrics
    """,
    "it writes a file on the worker, and POST /v1/predictions gives a model's predictions": """
        predictions raw_predictions
    """,
    "it starts a daemon, or talks to one": """
        active daemon foreground no_daemon num_children pid_file port port_file sendto
    """,
    "the service reads metrics and errors from the usual log": """
        audit csa_debug driver_output driver_output_off limit_output log_level log_output quiet
    """,
    "it would train nothing": """
        dry_run help noop print testonly version
    """,
    "topic models have their own trainer, `lda`": """
        lda lda_D lda_alpha lda_epsilon lda_rho math-mode metrics minibatch
    """,
    _FORGETS: """
        autolink memory_tree OjaNewton
    """,
    "the service can neither check its examples nor read its predictions, so use a `command` job": """
        experimental_igl graph_feedback top
    """,
}

# Only gradient descent and BFGS exchange anything between nodes, and only their weights. So a cluster takes
# the options that keep no other state.
_LINEAR = """
    adaptive adax affix binary bit_precision chain_hash classweight constant cubic dont_output_best_constant
    example_queue_limit expectile_q experimental_full_name_interactions feature_limit hash hash_seed
    hexfloat_weights holdout_off id ignore ignore_linear initial_t initial_weight interactions invariant
    invert_hash json keep l1 l2 learning_rate leave_duplicate_interactions link logistic_max logistic_min
    loss_function max_prediction min_prediction ngram no_bias_regularization noconstant normalized passes
    permutations power_t progress quadratic quantile_tau random_seed readable_model redefine ring_size
    save_resume sgd skips sort_features spelling strict_parse
"""
_ALSO_AVERAGED = """
    all_slots_loss bag bootstrap bs_type cb_adf cb_explore_adf cb_sample cb_type ccb_explore_adf
    ccb_no_slot_index clip_p csoaa csoaa_ldf csoaa_rank decay_learning_rate dropout dsjson early_terminate ect
    epsilon error holdout_period ignore_features_dsjson_experimental indexing inpass interact lambda lrq
    lrqdropout lrqfa meanfield multilabel_oaa multitask named_labels nn normal_weights oaa predict_only_model
    preserve_performance_counters probabilities random_weights rank_all scores search search_alpha
    search_history_length search_neighbor_features search_rollin search_rollout search_span_bilou search_task
    slates softmax truncated_normal_weights wap_ldf
"""

KINDS = {name: kind for kind, names in _ALLOWED.items() for name in names.split()}
REFUSALS = {name: reason for reason, names in _REFUSED.items() for name in names.split()}
REFUSED_VALUES = {
    ("search_task", "hook"): "its task is code of your own, so use a `command` job",
    ("search_task", "list"): "it would train nothing",
    ("search_interpolation", "policy"): _FORGETS,
}
OUTPUTS = frozenset(name for name, kind in KINDS.items() if kind is Kind.OUTPUT)
JSON = frozenset({"json", "dsjson"})
BFGS = frozenset({"bfgs", "conjugate_gradient", "hessian_on", "mem", "termination"})
RESUMABLE = frozenset(_LINEAR.split())
"""With these alone, a model that is saved after a pass holds all that the later passes depend on."""
CLUSTER_SAFE = RESUMABLE | BFGS | frozenset(_ALSO_AVERAGED.split())
LONG_NAMES = {
    "a": "audit",
    "b": "bit_precision",
    "C": "constant",
    "c": "cache",
    "d": "data",
    "f": "final_regressor",
    "h": "help",
    "i": "initial_regressor",
    "k": "kill_cache",
    "l": "learning_rate",
    "P": "progress",
    "p": "predictions",
    "q": "quadratic",
    "r": "raw_predictions",
    "t": "testonly",
}
