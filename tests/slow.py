"""Tests that are left to `make test-all`, besides those that carry a marker.

After each name come the cases that `make test` runs all the same, as patterns of their ids.
`@pytest.mark.slow` and `@pytest.mark.slow_except(*ids)` say the same at the test itself.
"""

_SEVERAL_PROCESSES = {
    "test_runs_move_between_processes_and_layouts": [],
    "test_two_machines_agree_with_one_and_a_killed_worker_comes_back": [],
    "test_nothing_hangs_when_a_process_is_slow_fails_or_falls_silent": [],
    "test_a_dead_process_ends_the_others_with_a_message": [],
    "test_a_mistake_found_by_one_process_is_reported_once": [],
    "test_kills_at_random_moments_lose_nothing": [],
    "test_a_signal_to_the_real_command_loses_nothing": ["*-extra0"],
    "test_batches_survive_spawned_workers_without_copying_the_cache": [],
    "test_workers_read_uncached_data": ["*-fork"],
    "test_the_wheel_holds_all_and_needs_only_the_base_dependencies": [],
}
_LONG_TRAINING = {
    "test_overfitting_and_copying": [],
    "test_mode_collapse": [],
    "test_a_discriminator_that_has_won": [],
    "test_a_discriminator_that_knows_its_data_by_heart": [],
    "test_repeated_skipped_steps": [],
    "test_a_timed_run_grows_when_the_machine_turns_out_faster": [],
    "test_a_pause_does_not_use_up_a_timed_run": [],
    "test_a_score_chooses_a_gans_best_model_and_changes_no_bit": [],
    "test_by_default_the_discriminator_joins_a_third_into_a_timed_run_and_stays": [],
    "test_levels_train_one_by_one_and_combine": [],
    "test_latent_diffusion_learns_its_classes_and_inpaints": [],
    "test_the_best_model_guards_against_overfitting": [],
    "test_the_discriminator_starts_late_and_does_not_ruin_the_reconstructions": [],
    "test_without_pairs_it_learns_to_recolour_in_place_and_gives_no_warning": [],
}
_HEAVY_LIBRARIES = {
    "test_the_distances_agree_with_torchmetrics_and_prdc": [],
    "test_a_translator_takes_any_size": [],
    "test_a_graph_that_disagrees_is_not_written": [],
    "test_the_preset_gives_the_same_pictures_in_diffusers": [],
    "test_efficient_t2i_with_its_flags_and_its_discriminator": [],
}
# Cases that repeat, for a close relative, what another case of the same test shows.
_REPEATS = {
    "test_the_demo_ends_with_a_grid_and_can_be_repeated": ["gan", "dvae"],
    "test_the_defaults_build_for_any_size_and_budget": ["size2-*"],
    "test_every_tokenizer_serves_and_is_carried_along": ["prior-dvae"],
    "test_cached_sampling_draws_what_plain_sampling_draws": ["prior"],
    "test_a_perceptual_backbone_shapes_the_training_and_stays_frozen": ["ResNet"],
    "test_any_network_takes_any_number_of_levels_and_rates": ["compact"],
    "test_with_its_defaults_a_dvaes_hard_tokens_beat_the_mean_image": ["16"],
    "test_a_tokenizer_serves_every_command": ["dvae"],
    "test_each_form_goes_there_and_comes_back": ["network1-*"],
    "test_precomputed_vectors_need_no_encoder": ["gan"],
    "test_a_pytorch_dataset_may_have_captions": ["<lambda>0"],
    "test_a_shard_lost_mid_run_is_named_and_the_run_goes_on_once_it_is_back": ["gone"],
    "test_a_fault_is_named_and_loses_nothing": ["full_disk", "damaged_checkpoint", "vanished_data"],
    "test_the_exact_denoiser_gives_the_data_distribution": ["process[01]-*"],
    "test_repainting_approaches_the_conditional_distribution": ["process1"],
    "test_any_size_comes_back_at_that_size": ["pix2pix", "cyclegan"],
    "test_tiles_agree_with_the_whole_picture": ["pix2pix", "cyclegan"],
    "test_a_prior_preset_fits_the_tokenizer_of_its_name": ["prior/mnist"],
    "test_logged_scores_are_those_of_the_whole_dataset_at_any_batch_size": ["dvae"],
    "test_a_second_start_neither_lists_a_shard_nor_surveys": ["settings0"],
}
# Further cases of a feature whose main use has a quick test.
_RARE_CASES = {
    "test_overrides_written_as_json_read_back": [],
    "test_pieces_from_different_tokenizers_refuse_to_combine": [],
    "test_a_run_keeps_the_captions_that_it_began_with": [],
    "test_the_held_out_data_is_found_however_it_is_named": [],
    "test_full_ugatit_resizes_and_says_so": [],
    "test_cyclegans_discriminators_go_on_judging_their_own_domains": [],
    "test_munit_brings_its_discriminators": [],
    "test_ugatit_brings_its_step_and_four_discriminators": [],
    "test_the_combined_fgg_of_another_depth": [],
}
SLOW = _SEVERAL_PROCESSES | _LONG_TRAINING | _HEAVY_LIBRARIES | _REPEATS | _RARE_CASES
