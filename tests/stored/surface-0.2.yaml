choices:
  activation: [elu, gelu, leaky_relu, mish, relu, selu, sigmoid, silu, softplus, tanh]
  atari.terminal: [game, life, score]
  attacks: [beam, critic, cw, fgsm, learned, lookahead, mad, pgd, query, random, sarsa, steady, targeted]
  distributional: [c51, quantile]
  encoder: [auto, flat, nature, small, tiny]
  explore.schedule: [exponential, linear, two_stage]
  faults: [action_delay, action_noise, bias, delay, drop, gain, lag, noise, rate, stuck]
  noise.kind: [gaussian, ou]
  optimizer: [adam, adamw, rmsprop, rmsprop_tf, sgd]
  precision: [bfloat16, float32]
  robust.bounds: [auto, crown-ibp, ibp, mixed]
  robust.method: [adversarial, atla, convex, distill, gap, pgd, worst_case]
  robust.ramp: [linear, smooth]
  runner: [auto, compiled, distributed, host, offline]
flags:
  attack: [policy, --eps, --scale, --attack, --episodes, --seed, --env, --limit, --vary, --fault,
    --names, --trace, --budget, --processes, --trust, --json]
  audit: [policies, --eps, --scale, --episodes, --seed, --env, --limit, --vary, --fault, --names,
    --threshold, --out, --budget, --processes, --ray, --trust, --json]
  certify: [policy, --eps, --scale, --episodes, --seed, --env, --budget, --trust, --json]
  check: [env, settings, --json]
  compare: [paths, --episodes, --seed, --env, --normalize, --out, --processes, --trust, --json]
  eval: [policy, --episodes, --seed, --env, --stochastic, --limit, --vary, --fault, --names, --trace,
    --save-episodes, --processes, --ray, --trust, --json]
  export: [policy, out, --env, --names, --trust, --json]
  import: [file, --out, --env, --normalizer, --trust, --json]
  landscape: [policy, --out, --features, --seed, --env, --trust, --json]
  list: [--json]
  plot: [paths, --out, --y, --x, --smooth, --group, --no-group, --label, --json]
  record: [policy, out, --episodes, --seed, --env, --stochastic, --fps, --no-overlay, --attack, --eps,
    --scale, --trust, --json]
  resume: [run, --steps, --env, --render, --ray, --trust, --json]
  train: [agent, env, settings, --steps, --episodes, --seed, --seeds, --out, --config, --render, --ray,
    --trust, --json]
  tune: [agent, env, settings, --search, --trials, --steps, --seeds, --seed, --out, --config, --eps,
    --scale, --ray, --trust, --json]
  verify: [policy, --limit, --where, --start, --steps, --from-step, --eps, --scale, --vary, --env,
    --names, --seconds, --out, --trust, --json]
  watch: [policy, --episodes, --seed, --env, --stochastic, --fps, --attack, --eps, --scale, --trust,
    --json]
  worker: [address, --key, --env, --trust, --patience]
json:
  attack: [attacks, eps, limits, limits.limit, limits.rate_bound, limits.unknown, limits.violations,
    limits.worst, limits.worst_seed, natural, radii, radii.values, scores, worst]
  attack seeds: [ci95, iqm, limits, returns, returns.natural, returns.natural.ci95, returns.natural.episodes_ci95,
    returns.natural.value, returns.random, returns.random.ci95, returns.random.episodes_ci95, returns.random.value,
    returns.worst, returns.worst.ci95, returns.worst.episodes_ci95, returns.worst.value, runs, runs.attacks,
    runs.eps, runs.limits, runs.natural, runs.radii, runs.radii.values, runs.run, runs.scores, runs.worst]
  audit: [conditions, differences, env, episodes, experiments, page, policies, policies.breaks_at,
    policies.collapsed, policies.delay, policies.dropped, policies.hashed, policies.label, policies.left_out,
    policies.levels, policies.levels.attacks, policies.levels.certified_rate, policies.levels.eps,
    policies.levels.faults, policies.levels.faults.bias, policies.levels.faults.noise, policies.levels.largest_deviation,
    policies.levels.radii, policies.levels.radii.values, policies.levels.scores, policies.levels.worst,
    policies.natural, policies.nominal, policies.nominal.close_calls, policies.nominal.diverged, policies.nominal.ended_early,
    policies.nominal.episodes, policies.nominal.limits, policies.nominal.return_ci95, policies.nominal.return_mean,
    policies.nominal.worst_return, policies.nominal.worst_seed, policies.random, policies.region,
    policies.repeats, policies.sensitivity, policies.sha256, policies.sweeps, policies.sweeps.is_stated,
    policies.sweeps.mildest, policies.sweeps.name, policies.sweeps.option, policies.sweeps.points,
    policies.sweeps.points.error, policies.sweeps.points.score, policies.sweeps.points.score.close_calls,
    policies.sweeps.points.score.diverged, policies.sweeps.points.score.ended_early, policies.sweeps.points.score.episodes,
    policies.sweeps.points.score.limits, policies.sweeps.points.score.return_ci95, policies.sweeps.points.score.return_mean,
    policies.sweeps.points.score.worst_return, policies.sweeps.points.score.worst_seed, policies.sweeps.points.size,
    policies.sweeps.points.text, policies.together, policies.uncertified_because, policies.verdicts,
    policies.wrappers, provenance, provenance.command, provenance.date, provenance.env_args, provenance.env_sha256,
    provenance.seeds, provenance.versions, scale, units]
  certify: [certified_radii, certified_rate, certified_return, eps, floors, greedy_worst_case, largest_deviation,
    natural, premise, radii, radii.values, refuted_rate, unproven_because]
  check: [action_space, advice, agents, env, episodes, masked, observation_space, problems, runner,
    steps, steps_per_second]
  compare: [environments, environments.is_scale_given, environments.name, environments.scale, episodes,
    improvement, improvement.ci95, improvement.difference, improvement.difference.ci95, improvement.difference.episodes_ci95,
    improvement.difference.value, improvement.envs, improvement.label, improvement.other, improvement.probability,
    notes, overall, pooled, profiles, profiles.ci95, profiles.label, profiles.shares, profiles.thresholds,
    rows, rows.ci95, rows.env, rows.episodes_ci95, rows.iqm, rows.label, rows.paths, rows.runs, rows.scores,
    rows.steps, seed]
  eval: [capped, diverged, ended_early, episodes, info, lengths, limits, limits.limit, limits.rate_bound,
    limits.unknown, limits.violations, limits.worst, limits.worst_seed, return_ci95, return_mean,
    return_std, returns, worst_return, worst_seed]
  eval seeds: [ci95, iqm, limits, limits.limit, limits.rate_bound, limits.runs, returns, returns.natural,
    returns.natural.ci95, returns.natural.episodes_ci95, returns.natural.value, runs, runs.capped,
    runs.diverged, runs.ended_early, runs.episodes, runs.info, runs.lengths, runs.limits, runs.limits.limit,
    runs.limits.rate_bound, runs.limits.unknown, runs.limits.violations, runs.limits.worst, runs.limits.worst_seed,
    runs.return_ci95, runs.return_mean, runs.return_std, runs.returns, runs.run, runs.worst_return,
    runs.worst_seed]
  export: [difference, out]
  export c: [difference, flash, header, memory, multiplications, out, ram, sha256, stack]
  export seeds: [difference, out, runs, runs.difference, runs.out, runs.run]
  import: [agent, env, normalized, out, steps]
  landscape: [out]
  list: [agents, agents.a2c, agents.a2c.presets, agents.a2c.summary, agents.a3c, agents.a3c.presets,
    agents.a3c.summary, agents.acktr, agents.acktr.presets, agents.acktr.summary, agents.bc, agents.bc.presets,
    agents.bc.summary, agents.ddpg, agents.ddpg.presets, agents.ddpg.summary, agents.dqn, agents.dqn.presets,
    agents.dqn.summary, agents.iql, agents.iql.presets, agents.iql.summary, agents.ppo, agents.ppo.presets,
    agents.ppo.summary, agents.pqn, agents.pqn.presets, agents.pqn.summary, agents.rainbow, agents.rainbow.presets,
    agents.rainbow.summary, agents.sac, agents.sac.presets, agents.sac.summary, agents.td3, agents.td3.presets,
    agents.td3.summary, agents.tqc, agents.tqc.presets, agents.tqc.summary, compiled]
  plot: [out, series, series.episodes, series.label, series.return_mean, series.steps]
  record: [capped, frames, lengths, out, returns]
  resume: [agent, comparison, device, env, episodes, return_mean, return_std, run, runner, seconds,
    seed, steps, steps_per_second, updates, violations]
  train: [agent, comparison, device, env, episodes, return_mean, return_std, run, runner, seconds,
    seed, steps, steps_per_second, updates, violations]
  train seeds: [ci95, iqm, runs, runs.agent, runs.comparison, runs.device, runs.env, runs.episodes,
    runs.return_mean, runs.return_std, runs.run, runs.runner, runs.seconds, runs.seed, runs.steps,
    runs.steps_per_second, runs.updates, runs.violations]
  tune: [best, ci95, defaults, defaults.ci95, defaults.episodes, defaults.feasible, defaults.score,
    defaults.scores, defaults.violations, episodes, feasible, finalists, finalists.number, finalists.score,
    gain, gain_ci95, importance, score, scores, seeds, study, trials, trials.error, trials.number,
    trials.score, trials.seconds, trials.settings, trials.state, trials.steps, trials.training_seconds,
    trials.violations, violations, winner]
  verify: [claim, counterexample, counterexample.action, counterexample.errors, counterexample.keys,
    counterexample.limit, counterexample.mask, counterexample.memory, counterexample.observation,
    counterexample.start, counterexample.step, counterexample.value, counterexample.vary, fewest_steps,
    pieces, proven_share, return_floor, seconds, steps, unknown_because, verdict, worst]
keys:
  a2c: [activation, actor_start, critic_hidden, critic_lr, dropout, encoder, entropy, entropy_decay,
    envs, gae_lambda, gamma, gamma_final, hidden, history, layer_norm, log_std, lr, lr_decay, max_grad_norm,
    memory, momentum, normalize.observations, normalize.rewards, optimizer, optimizer_eps, precision,
    recurrent, rollout, value_weight, weight_decay]
  a3c: [activation, actor_start, critic_hidden, critic_lr, dropout, encoder, entropy, entropy_decay,
    envs, gae_lambda, gamma, gamma_final, hidden, history, layer_norm, listen, log_std, lr, lr_decay,
    max_grad_norm, memory, momentum, normalize.observations, normalize.rewards, optimizer, optimizer_eps,
    precision, recurrent, rollout, staleness, timeout, value_weight, weight_decay, workers]
  acktr: [activation, actor_start, critic_hidden, critic_lr, damping, dropout, encoder, entropy, entropy_decay,
    envs, fisher_decay, gae_lambda, gamma, gamma_final, hidden, history, invert_every, layer_norm,
    log_std, lr, lr_decay, max_grad_norm, momentum, normalize.observations, normalize.rewards, precision,
    rollout, trust_region, value_weight]
  bc: [activation, batch, dropout, encoder, hidden, history, layer_norm, lr, lr_decay, max_grad_norm,
    momentum, normalize.observations, normalize.rewards, optimizer, optimizer_eps, precision, weight_decay]
  ddpg: [activation, actor_every, actor_start, batch, buffer, critic_hidden, critic_lr, critics, dropout,
    encoder, envs, gamma, gamma_final, gradient_steps, her, her_share, hidden, history, imitation,
    layer_norm, lr, lr_decay, max_grad_norm, momentum, n_step, noise.kind, noise.std, noise.theta,
    normalize.observations, normalize.rewards, optimizer, optimizer_eps, precision, prioritized, priority.alpha,
    priority.beta, robust.bounds, robust.end, robust.eps, robust.every, robust.method, robust.ramp,
    robust.scale, robust.start, robust.weight, rollout, smoothing, smoothing_clip, steps_per_final,
    tau, train_every, warmup, weight_decay]
  dqn: [activation, actor_start, atoms, batch, buffer, distributional, double, dropout, dueling, encoder,
    envs, explore.final, explore.fraction, explore.initial, explore.schedule, explore.start, gamma,
    gamma_final, gradient_steps, her, her_share, hidden, history, layer_norm, lr, lr_decay, max_grad_norm,
    momentum, n_step, noisy, normalize.observations, normalize.rewards, optimizer, optimizer_eps,
    precision, prioritized, priority.alpha, priority.beta, robust.attacked, robust.bounds, robust.end,
    robust.eps, robust.every, robust.hinge, robust.method, robust.ramp, robust.scale, robust.start,
    robust.weight, rollout, steps_per_final, target_every, tau, train_every, v_max, v_min, warmup,
    weight_decay]
  iql: [activation, batch, beta, critic_hidden, critic_lr, dropout, encoder, expectile, gamma, hidden,
    history, layer_norm, lr, lr_decay, max_grad_norm, max_weight, momentum, normalize.observations,
    normalize.rewards, optimizer, optimizer_eps, precision, tau, weight_decay]
  ppo: [activation, actor_start, batch, clip, clip_decay, critic_hidden, critic_lr, dropout, encoder,
    entropy, entropy_decay, envs, epochs, gae_lambda, gamma, gamma_final, hidden, history, layer_norm,
    log_std, lr, lr_decay, max_grad_norm, memory, min_log_std, momentum, normalize.observations, normalize.rewards,
    optimizer, optimizer_eps, precision, recurrent, robust.attacked, robust.bounds, robust.end, robust.eps,
    robust.every, robust.method, robust.ramp, robust.random_steps, robust.scale, robust.start, robust.weight,
    rollout, sequence, target_kl, value_clip, value_weight, weight_decay]
  pqn: [activation, actor_start, batch, dropout, encoder, envs, epochs, explore.final, explore.fraction,
    explore.initial, explore.schedule, explore.start, gamma, gamma_final, hidden, history, layer_norm,
    lr, lr_decay, max_grad_norm, momentum, normalize.observations, normalize.rewards, optimizer, optimizer_eps,
    precision, q_lambda, rollout, weight_decay]
  rainbow: [activation, actor_start, atoms, batch, buffer, distributional, double, dropout, dueling,
    encoder, envs, explore.final, explore.fraction, explore.initial, explore.schedule, explore.start,
    gamma, gamma_final, gradient_steps, her, her_share, hidden, history, layer_norm, lr, lr_decay,
    max_grad_norm, momentum, n_step, noisy, normalize.observations, normalize.rewards, optimizer,
    optimizer_eps, precision, prioritized, priority.alpha, priority.beta, robust.attacked, robust.bounds,
    robust.end, robust.eps, robust.every, robust.hinge, robust.method, robust.ramp, robust.scale,
    robust.start, robust.weight, rollout, steps_per_final, target_every, tau, train_every, v_max,
    v_min, warmup, weight_decay]
  run: [atari.actions, atari.black_level, atari.clip_rewards, atari.crop, atari.fire, atari.frame_skip,
    atari.max_pool, atari.noops, atari.preprocess, atari.rgb, atari.sb3, atari.size, atari.stack,
    atari.sticky, atari.terminal, checkpoint.every, data, device, env, episodes, eval.episodes, eval.every,
    eval.stochastic, faults, image_max, init, landscape.every, limits, log.every, log.info, masks,
    max_episode_steps, network, overlap, preset, processes, record.every, risk, runner, seed, steps,
    threads, vary, wrappers]
  sac: [activation, actor_start, batch, buffer, critic_hidden, critic_lr, dropout, encoder, envs,
    gamma, gamma_final, gradient_steps, her, her_share, hidden, history, imitation, layer_norm, learn_temperature,
    lr, lr_decay, max_grad_norm, momentum, n_step, normalize.observations, normalize.rewards, optimizer,
    optimizer_eps, precision, prioritized, priority.alpha, priority.beta, robust.bounds, robust.end,
    robust.eps, robust.every, robust.method, robust.ramp, robust.scale, robust.start, robust.weight,
    rollout, steps_per_final, target_entropy, tau, temperature, train_every, warmup, weight_decay]
  td3: [activation, actor_every, actor_start, batch, buffer, critic_hidden, critic_lr, critics, dropout,
    encoder, envs, gamma, gamma_final, gradient_steps, her, her_share, hidden, history, imitation,
    layer_norm, lr, lr_decay, max_grad_norm, momentum, n_step, noise.kind, noise.std, noise.theta,
    normalize.observations, normalize.rewards, optimizer, optimizer_eps, precision, prioritized, priority.alpha,
    priority.beta, robust.bounds, robust.end, robust.eps, robust.every, robust.method, robust.ramp,
    robust.scale, robust.start, robust.weight, rollout, smoothing, smoothing_clip, steps_per_final,
    tau, train_every, warmup, weight_decay]
  tqc: [activation, actor_every, actor_start, atoms, batch, buffer, critic_hidden, critic_lr, critics,
    drop, dropout, encoder, envs, gamma, gamma_final, gradient_steps, her, her_share, hidden, history,
    imitation, layer_norm, learn_temperature, lr, lr_decay, max_grad_norm, momentum, n_step, normalize.observations,
    normalize.rewards, optimizer, optimizer_eps, precision, prioritized, priority.alpha, priority.beta,
    robust.bounds, robust.end, robust.eps, robust.every, robust.method, robust.ramp, robust.scale,
    robust.start, robust.weight, rollout, steps_per_final, target_entropy, tau, temperature, train_every,
    warmup, weight_decay]
python:
  stalwart.AttackWrapper: [close, reset, step]
  stalwart.AttackWrapper(): [env, policy, threat, attack=, '*seed=', '*copies=', '*trust=']
  stalwart.Attacked: [attacks, eps, limits, natural, radii, scores, worst]
  stalwart.Audit: [conditions, differences, env, episodes, experiments, page, policies, provenance,
    scale, units]
  stalwart.Certificate: [certified_radii, certified_rate, certified_return, eps, floors, greedy_worst_case,
    largest_deviation, natural, premise, radii, refuted_rate, unproven_because]
  stalwart.Compared: [environments, episodes, improvement, notes, overall, pooled, profiles, rows,
    save, seed]
  stalwart.Compared.save: [out]
  stalwart.Counterexample: [action, errors, keys, limit, mask, memory, observation, start, step, value,
    vary]
  stalwart.Evaluation: [capped, failures, info, lengths, limits, outcomes, return_ci95, return_mean,
    return_std, returns, violations]
  stalwart.Findings: [action_space, advice, agents, env, episodes, masked, observation_space, problems,
    runner, steps, steps_per_second]
  stalwart.InputError: []
  stalwart.Interrupted: []
  stalwart.OverRuns: [ci95, iqm, limits, returns, runs]
  stalwart.Policy: [act, act_batch, action_space, agent, log_prob, observation_space, outputs, probabilities,
    q, reset, steps, value]
  stalwart.Policy.act: [observation, mask=, '*stochastic=']
  stalwart.Policy.act_batch: [obs, '*mask=']
  stalwart.Policy.log_prob: [obs, action, '*mask=']
  stalwart.Policy.probabilities: [obs, '*mask=', '*taken=']
  stalwart.Policy.q: [obs, action=, '*mask=']
  stalwart.Policy.reset: [seed=]
  stalwart.Policy.value: [obs, '*mask=', '*taken=']
  stalwart.Run: [agent, comparison, device, env, episodes, path, policy, return_mean, return_std,
    runner, seconds, seed, steps, steps_per_second, updates, violations]
  stalwart.RunError: []
  stalwart.Runs: [ci95, iqm, path, runs]
  stalwart.Snapshot: [evaluations, path, policy, seed]
  stalwart.Threat: [eps, scale]
  stalwart.Threat(): [eps, scale=]
  stalwart.Tuned: [best, ci95, defaults, finalists, gain, gain_ci95, importance, lines, path, score,
    seeds, trials, tuned, winner]
  stalwart.Verification: [claim, counterexample, details, fewest_steps, headline, of, pieces, proven_share,
    return_floor, seconds, steps, unknown_because, verdict, worst]
  stalwart.attack: [policy, threat, attacks=, '*episodes=', '*seed=', '*env=', '*limits=', '*vary=',
    '*faults=', '*names=', '*trace=', '*budget=', '*processes=', '*progress=', '*trust=']
  stalwart.audit: [policies, eps=, '*scale=', '*episodes=', '*seed=', '*env=', '*limits=', '*vary=',
    '*faults=', '*names=', '*threshold=', '*out=', '*budget=', '*processes=', '*ray=', '*progress=',
    '*trust=']
  stalwart.certify: [policy, threat, '*episodes=', '*seed=', '*env=', '*budget=', '*trust=']
  stalwart.check: [env, config=]
  stalwart.compare: [policies, '*episodes=', '*seed=', '*env=', '*normalize=', '*out=', '*processes=',
    '*progress=', '*trust=']
  stalwart.evaluate: [policy, episodes=, '*seed=', '*env=', '*stochastic=', '*limits=', '*vary=',
    '*faults=', '*names=', '*trace=', '*save_episodes=', '*processes=', '*ray=', '*trust=']
  stalwart.export: [policy, out, '*env=', '*names=', '*trust=']
  stalwart.extend.A2C: [Config, act, actor, advantages, assess, builder, config, critic, extras, gradient,
    gradient_steps, info_shapes, init, loss, matrices, memory_size, metrics, name, network, noise,
    objection, optimizer, output_size, policy, policy_loss, runners, source, task, update, value_loss]
  stalwart.extend.A2CConfig: [adapt_preset, batch_steps, dotted_keys, has_bounded_values, implied_by_gaussian_init,
    implied_by_init, objection, own_defaults, parse, rollout_steps, with_changes]
  stalwart.extend.A3C: [Config, act, actor, advantages, assess, builder, config, critic, descend,
    extras, gradient, gradient_steps, info_shapes, init, loss, losses, matrices, memory_size, metrics,
    name, network, noise, objection, optimizer, output_size, policy, policy_loss, runners, source,
    task, update, value_loss]
  stalwart.extend.A3CConfig: [adapt_preset, batch_steps, dotted_keys, has_bounded_values, implied_by_gaussian_init,
    implied_by_init, objection, own_defaults, parse, rollout_steps, with_changes]
  stalwart.extend.ACKTR: [Config, act, actor, advantages, assess, builder, config, critic, extras,
    gradient, gradient_steps, info_shapes, init, loss, matrices, memory_size, metrics, name, network,
    noise, objection, optimizer, output_size, policy, policy_loss, runners, source, task, update,
    value_loss]
  stalwart.extend.ACKTRConfig: [adapt_preset, batch_steps, dotted_keys, has_bounded_values, implied_by_gaussian_init,
    implied_by_init, objection, own_defaults, parse, rollout_steps, with_changes]
  stalwart.extend.Actor: [network, rule]
  stalwart.extend.BC: [Config, act, actor, actor_loss, builder, config, critic, default_steps, extras,
    info_shapes, init, matrices, memory_size, metrics, name, network, noise, objection, optimizer,
    output_size, policy, runners, source, task, update]
  stalwart.extend.BCConfig: [actor_start, adapt_preset, batch_steps, dotted_keys, envs, gamma, gamma_final,
    has_bounded_values, implied_by_gaussian_init, implied_by_init, objection, own_defaults, parse,
    rollout, rollout_steps, with_changes]
  stalwart.extend.Clock: [decayed, discount, progress, ramp, share_at, step]
  stalwart.extend.DDPG: [Config, act, actor, actor_loss, builder, config, critic, critic_loss, critic_target,
    extras, info_shapes, init, matrices, memory_size, metrics, name, network, noise, objection, optimizer,
    output_size, policy, runners, source, target_action, task, update]
  stalwart.extend.DDPGConfig: [adapt_preset, batch_steps, dotted_keys, has_bounded_values, implied_by_gaussian_init,
    implied_by_init, objection, own_defaults, parse, rollout_steps, with_changes]
  stalwart.extend.DQN: [Config, act, actions, actor, builder, config, critic, extras, info_shapes,
    init, loss, matrices, memory_size, metrics, name, network, next_action, noise, objection, optimizer,
    output_size, policy, returns, runners, source, target, task, update]
  stalwart.extend.DQNConfig: [adapt_preset, batch_steps, dotted_keys, has_bounded_values, implied_by_gaussian_init,
    implied_by_init, objection, own_defaults, parse, rollout_steps, with_changes]
  stalwart.extend.Deterministic: [mode, noise, sample, std]
  stalwart.extend.FmuEnv: [as_gymnasium, close, derive, disturb, duration, file, info, inputs, outputs,
    parameters, reset, reward, start, start_time, step, step_size, terminated]
  stalwart.extend.FmuEnv.derive: [values]
  stalwart.extend.FmuEnv.disturb: [time]
  stalwart.extend.FmuEnv.reward: [values]
  stalwart.extend.FmuEnv.start: []
  stalwart.extend.FmuEnv.terminated: [values]
  stalwart.extend.Greedy: [actions, epsilon, mode, noise, sample]
  stalwart.extend.IQL: [Config, act, action_weights, actor, actor_loss, builder, config, critic, critic_loss,
    critic_target, default_steps, extras, info_shapes, init, matrices, memory_size, metrics, name,
    network, noise, objection, optimizer, output_size, policy, runners, source, task, update, value_loss]
  stalwart.extend.IQLConfig: [actor_start, adapt_preset, batch_steps, dotted_keys, envs, gamma_final,
    has_bounded_values, implied_by_gaussian_init, implied_by_init, objection, own_defaults, parse,
    rollout, rollout_steps, with_changes]
  stalwart.extend.JaxEnv: [action_mask, as_gymnasium, max_episode_steps, observe, reset, state_names,
    step]
  stalwart.extend.OffPolicyAgent: [Config, act, actor, builder, config, critic, extras, info_shapes,
    init, matrices, memory_size, metrics, name, network, noise, objection, output_size, policy, runners,
    source, task, update]
  stalwart.extend.OffPolicyConfig: [adapt_preset, batch_steps, dotted_keys, has_bounded_values, implied_by_gaussian_init,
    implied_by_init, objection, own_defaults, parse, rollout_steps, with_changes]
  stalwart.extend.OnPolicyAgent: [Config, act, actor, builder, config, critic, extras, gradient_steps,
    info_shapes, init, matrices, memory_size, metrics, name, network, noise, objection, output_size,
    policy, runners, source, task, update]
  stalwart.extend.OnPolicyConfig: [adapt_preset, batch_steps, dotted_keys, has_bounded_values, implied_by_gaussian_init,
    implied_by_init, objection, own_defaults, parse, rollout_steps, with_changes]
  stalwart.extend.PPO: [Config, act, actor, advantages, assess, builder, config, critic, extras, gradient_steps,
    info_shapes, init, loss, matrices, memory_size, metrics, name, network, noise, objection, optimizer,
    output_size, policy, policy_loss, runners, source, task, update, value_loss]
  stalwart.extend.PPOConfig: [adapt_preset, batch_steps, dotted_keys, has_bounded_values, implied_by_gaussian_init,
    implied_by_init, objection, own_defaults, parse, rollout_steps, sequence_steps, with_changes]
  stalwart.extend.PQN: [Config, act, actor, builder, config, critic, extras, gradient_steps, info_shapes,
    init, lambda_returns, matrices, memory_size, metrics, name, network, noise, objection, optimizer,
    output_size, policy, runners, source, task, update, value_loss]
  stalwart.extend.PQNConfig: [adapt_preset, batch_steps, dotted_keys, has_bounded_values, implied_by_gaussian_init,
    implied_by_init, objection, own_defaults, parse, rollout_steps, with_changes]
  stalwart.extend.Rainbow: [Config, act, actions, actor, builder, config, critic, extras, info_shapes,
    init, loss, matrices, memory_size, metrics, name, network, next_action, noise, objection, optimizer,
    output_size, policy, returns, runners, source, target, task, update]
  stalwart.extend.RainbowConfig: [adapt_preset, batch_steps, dotted_keys, has_bounded_values, implied_by_gaussian_init,
    implied_by_init, objection, own_defaults, parse, rollout_steps, with_changes]
  stalwart.extend.Rollout: [behaviour, hooks, memory, preprocess, reach, transitions, weight]
  stalwart.extend.SAC: [Config, act, actor, actor_loss, builder, config, critic, critic_loss, critic_target,
    extras, info_shapes, init, matrices, memory_size, metrics, name, network, noise, objection, optimizer,
    output_size, policy, rule, runners, source, task, temperature_loss, update]
  stalwart.extend.SACConfig: [adapt_preset, batch_steps, dotted_keys, has_bounded_values, implied_by_gaussian_init,
    implied_by_init, objection, own_defaults, parse, rollout_steps, with_changes]
  stalwart.extend.Sample: [discount, hooks, preprocess, reach, transitions, weight]
  stalwart.extend.Squashed: [gaussian, mode, noise, sample, size]
  stalwart.extend.Stochastic: [choices, grouped_logits, log_std, logits, mean, mode, noise, sample]
  stalwart.extend.TD3: [Config, act, actor, actor_loss, builder, config, critic, critic_loss, critic_target,
    extras, info_shapes, init, matrices, memory_size, metrics, name, network, noise, objection, optimizer,
    output_size, policy, runners, source, target_action, task, update]
  stalwart.extend.TD3Config: [adapt_preset, batch_steps, dotted_keys, has_bounded_values, implied_by_gaussian_init,
    implied_by_init, objection, own_defaults, parse, rollout_steps, with_changes]
  stalwart.extend.TQC: [Config, act, actor, actor_loss, builder, config, critic, critic_loss, critic_target,
    extras, info_shapes, init, matrices, memory_size, metrics, name, network, noise, objection, optimizer,
    output_size, policy, rule, runners, source, task, temperature_loss, truncate, update]
  stalwart.extend.TQCConfig: [adapt_preset, batch_steps, dotted_keys, has_bounded_values, implied_by_gaussian_init,
    implied_by_init, objection, own_defaults, parse, rollout_steps, with_changes]
  stalwart.is_certified: [policy, observations, threat, '*masks=', '*env=', '*trust=']
  stalwart.landscape: [policy, out=, '*features=', '*seed=', '*env=']
  stalwart.load: [path, '*env=', '*normalizer=', '*trust=', '*network=', '*secrets=']
  stalwart.perturb: [policy, observations, threat, attack=, '*masks=', '*seed=', '*env=', '*trust=']
  stalwart.plot: [paths, '*out=', '*y=', '*x=', '*smooth=', '*group=', '*labels=']
  stalwart.record: [policy, out, episodes=, '*seed=', '*env=', '*stochastic=', '*fps=', '*overlay=',
    '*attack=', '*threat=', '*trust=']
  stalwart.resume: [run, '*steps=', '*env=', '*agent=', '*network=', '*callback=', '*progress=', '*render=',
    '*ray=', '*trust=', '*secrets=']
  stalwart.resume_seeds: [runs, '*steps=', '*env=', '*agent=', '*network=', '*callback=', '*progress=',
    '*ray=', '*trust=', '*secrets=']
  stalwart.save: [policy, out]
  stalwart.train: [agent, env, '*steps=', '*episodes=', '*seed=', '*out=', '*config=', '*network=',
    '*callback=', '*progress=', '*render=', '*ray=', '*trust=']
  stalwart.train_seeds: [agent, env, seeds, '*steps=', '*episodes=', '*seed=', '*out=', '*config=',
    '*network=', '*callback=', '*progress=', '*ray=', '*trust=']
  stalwart.tune: [agent, env, '*search=', '*trials=', '*steps=', '*seeds=', '*seed=', '*out=', '*config=',
    '*threat=', '*network=', '*progress=', '*ray=', '*trust=']
  stalwart.verify: [policy, limits, '*where=', '*start=', '*steps=', '*from_step=', '*threat=', '*vary=',
    '*env=', '*names=', '*seconds=', '*out=', '*trust=']
  stalwart.watch: [policy, episodes=, '*seed=', '*env=', '*stochastic=', '*fps=', '*attack=', '*threat=',
    '*trust=']
  stalwart.work: [address, key, '*env=', '*trust=', '*patience=', '*progress=']
records:
  Attacked.limits: [limit, rate_bound, unknown, violations, worst, worst_seed]
  Attacked.scores: [close_calls, diverged, ended_early, episodes, limits, return_ci95, return_mean,
    worst_return, worst_seed]
  Attacked.scores.close_calls: [episodes, violations, worst]
  Audit.differences: [diverged, episodes, label, limits, other, return_ci95, return_mean]
  Audit.differences.limits: [limit, only_other, only_this, p_value]
  Audit.experiments: [breaks_at, difference, held, iqm, label, runs]
  Audit.experiments.difference: [ci95, episodes_ci95, value]
  Audit.policies: [breaks_at, collapsed, delay, dropped, hashed, label, left_out, levels, natural,
    nominal, random, region, repeats, sensitivity, sha256, sweeps, together, uncertified_because,
    verdicts, wrappers]
  Audit.policies.levels: [attacks, certified_rate, eps, faults, largest_deviation, radii, scores,
    worst]
  Audit.policies.region: [name, other, rows]
  Audit.policies.region.rows: [error, score, size, text]
  Audit.policies.sweeps: [is_stated, mildest, name, option, points]
  Audit.policies.verdicts: [breaks_at, criterion, edges, failure, proof, searched, verdict]
  Audit.policies.verdicts.criterion: [crossed_anyway, index, is_stated, is_upper, luck, text, threshold]
  Audit.policies.verdicts.edges: [broken, furthest, held, is_stated, name, option]
  Audit.policies.verdicts.failure: [command, error, faults, repeats, seed, vary, worst]
  Audit.policies.verdicts.proof: [command, eps, is_in_scope, verification]
  Audit.provenance: [command, date, env_args, env_sha256, seeds, versions]
  Compared.environments: [is_scale_given, name, scale]
  Compared.improvement: [ci95, difference, envs, label, other, probability]
  Compared.overall: [ci95, env, episodes_ci95, iqm, label, paths, runs, scores, steps]
  Compared.profiles: [ci95, label, shares, thresholds]
  OverRuns.limits: [limit, rate_bound, runs]
  Run.comparison: [attacked, natural]
  Run.comparison.attacked: [ci95, final, final_violations, start, start_violations]
  Tuned.defaults: [episodes, feasible, scores, violations]
  Tuned.finalists: [repeats, trial]
  Tuned.finalists.repeats: [error, marks, number, seconds, settings, state, steps, training_seconds]
  Tuned.finalists.repeats.marks: [excess, score, violations]
