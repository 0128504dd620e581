flags:
  attack: [policy, --eps, --scale, --attack, --episodes, --seed, --env, --budget, --json]
  audit: [policies, --eps, --scale, --episodes, --seed, --env, --out, --budget, --json]
  certify: [policy, --eps, --scale, --episodes, --seed, --env, --budget, --json]
  check: [env, settings, --json]
  eval: [policy, --episodes, --seed, --env, --stochastic, --json]
  export: [policy, out, --env, --json]
  import: [file, --out, --env, --normalizer, --json]
  landscape: [policy, --out, --features, --seed, --env, --json]
  list: [--json]
  plot: [paths, --out, --y, --x, --smooth, --group, --no-group, --label, --json]
  record: [policy, out, --episodes, --seed, --env, --stochastic, --fps, --no-overlay, --attack, --eps,
    --scale, --json]
  resume: [run, --steps, --env, --render, --ray, --json]
  train: [agent, env, settings, --steps, --episodes, --seed, --seeds, --out, --config, --render, --ray,
    --json]
  watch: [policy, --episodes, --seed, --env, --stochastic, --fps, --attack, --eps, --scale, --json]
  worker: [address, --key, --env, --trust, --patience]
json:
  attack: [attacks, eps, natural, radii, radii.values, worst]
  audit: [env, episodes, page, policies, policies.breaks_at, policies.collapsed, policies.delay, policies.dropped,
    policies.label, policies.levels, policies.levels.attacks, policies.levels.certified_rate, policies.levels.eps,
    policies.levels.faults, policies.levels.faults.bias, policies.levels.faults.noise, policies.levels.largest_deviation,
    policies.levels.radii, policies.levels.radii.values, policies.levels.worst, policies.natural,
    policies.random, policies.sensitivity, policies.uncertified_because, scale, units]
  certify: [certified_radii, certified_rate, certified_return, eps, floors, greedy_worst_case, largest_deviation,
    natural, radii, radii.values, refuted_rate, unproven_because]
  check: [action_space, advice, agents, env, episodes, masked, observation_space, problems, runner,
    steps, steps_per_second]
  eval: [capped, lengths, return_mean, return_std, returns]
  export: [difference, out]
  list: [agents, agents.a2c, agents.a2c.presets, agents.a2c.summary, agents.a3c, agents.a3c.presets,
    agents.a3c.summary, agents.acktr, agents.acktr.presets, agents.acktr.summary, agents.ddpg, agents.ddpg.presets,
    agents.ddpg.summary, agents.dqn, agents.dqn.presets, agents.dqn.summary, agents.ppo, agents.ppo.presets,
    agents.ppo.summary, agents.rainbow, agents.rainbow.presets, agents.rainbow.summary, agents.sac,
    agents.sac.presets, agents.sac.summary, agents.td3, agents.td3.presets, agents.td3.summary, compiled]
  plot: [out, series, series.episodes, series.label, series.return_mean, series.steps]
  resume: [agent, device, env, episodes, return_mean, return_std, run, runner, seconds, seed, steps,
    steps_per_second, updates]
  train: [agent, device, env, episodes, return_mean, return_std, run, runner, seconds, seed, steps,
    steps_per_second, updates]
keys:
  a2c: [activation, dropout, encoder, entropy, envs, gae_lambda, gamma, gamma_final, hidden, layer_norm,
    log_std, lr, lr_decay, max_grad_norm, memory, normalize.observations, normalize.rewards, precision,
    recurrent, rollout, value_weight]
  a3c: [activation, dropout, encoder, entropy, envs, gae_lambda, gamma, gamma_final, hidden, layer_norm,
    listen, log_std, lr, lr_decay, max_grad_norm, memory, normalize.observations, normalize.rewards,
    precision, recurrent, rollout, staleness, timeout, value_weight, workers]
  acktr: [activation, damping, dropout, encoder, entropy, envs, fisher_decay, gae_lambda, gamma, gamma_final,
    hidden, invert_every, layer_norm, log_std, lr, lr_decay, max_grad_norm, momentum, normalize.observations,
    normalize.rewards, precision, rollout, trust_region, value_weight]
  ddpg: [activation, actor_every, batch, buffer, critics, dropout, encoder, envs, gamma, gamma_final,
    hidden, layer_norm, lr, lr_decay, max_grad_norm, n_step, noise.kind, noise.std, noise.theta, normalize.observations,
    normalize.rewards, precision, prioritized, priority.alpha, priority.beta, robust.bounds, robust.end,
    robust.eps, robust.every, robust.method, robust.ramp, robust.scale, robust.start, robust.weight,
    rollout, smoothing, smoothing_clip, tau, train_every, warmup]
  dqn: [activation, atoms, batch, buffer, distributional, double, dropout, dueling, encoder, envs,
    explore.final, explore.fraction, explore.initial, explore.schedule, explore.start, gamma, gamma_final,
    hidden, layer_norm, lr, lr_decay, max_grad_norm, n_step, noisy, normalize.observations, normalize.rewards,
    precision, prioritized, priority.alpha, priority.beta, robust.attacked, robust.bounds, robust.end,
    robust.eps, robust.every, robust.hinge, robust.method, robust.ramp, robust.scale, robust.start,
    robust.weight, rollout, target_every, tau, train_every, v_max, v_min, warmup]
  ppo: [activation, batch, clip, clip_decay, dropout, encoder, entropy, envs, epochs, gae_lambda,
    gamma, gamma_final, hidden, layer_norm, log_std, lr, lr_decay, max_grad_norm, memory, normalize.observations,
    normalize.rewards, precision, recurrent, robust.bounds, robust.end, robust.eps, robust.every,
    robust.method, robust.ramp, robust.scale, robust.start, robust.weight, rollout, sequence, value_weight]
  rainbow: [activation, atoms, batch, buffer, distributional, double, dropout, dueling, encoder, envs,
    explore.final, explore.fraction, explore.initial, explore.schedule, explore.start, gamma, gamma_final,
    hidden, layer_norm, lr, lr_decay, max_grad_norm, n_step, noisy, normalize.observations, normalize.rewards,
    precision, prioritized, priority.alpha, priority.beta, robust.attacked, robust.bounds, robust.end,
    robust.eps, robust.every, robust.hinge, robust.method, robust.ramp, robust.scale, robust.start,
    robust.weight, rollout, target_every, tau, train_every, v_max, v_min, warmup]
  run: [atari.actions, atari.clip_rewards, atari.crop, atari.fire, atari.frame_skip, atari.max_pool,
    atari.noops, atari.preprocess, atari.rgb, atari.size, atari.stack, atari.sticky, atari.terminal,
    checkpoint.every, device, env, episodes, eval.episodes, eval.every, init, landscape.every, log.every,
    log.info, masks, max_episode_steps, network, overlap, preset, processes, record.every, runner,
    seed, steps, threads, wrappers]
  sac: [activation, batch, buffer, dropout, encoder, envs, gamma, gamma_final, hidden, layer_norm,
    learn_temperature, lr, lr_decay, max_grad_norm, n_step, normalize.observations, normalize.rewards,
    precision, prioritized, priority.alpha, priority.beta, robust.bounds, robust.end, robust.eps,
    robust.every, robust.method, robust.ramp, robust.scale, robust.start, robust.weight, rollout,
    target_entropy, tau, temperature, train_every, warmup]
  td3: [activation, actor_every, batch, buffer, critics, dropout, encoder, envs, gamma, gamma_final,
    hidden, layer_norm, lr, lr_decay, max_grad_norm, n_step, noise.kind, noise.std, noise.theta, normalize.observations,
    normalize.rewards, precision, prioritized, priority.alpha, priority.beta, robust.bounds, robust.end,
    robust.eps, robust.every, robust.method, robust.ramp, robust.scale, robust.start, robust.weight,
    rollout, smoothing, smoothing_clip, tau, train_every, warmup]
python:
  stalwart.AttackWrapper: [close, reset, step]
  stalwart.AttackWrapper(): [env, policy, threat, attack=, '*seed=', '*copies=']
  stalwart.Attacked: [attacks, eps, natural, radii, worst]
  stalwart.Audit: [env, episodes, page, policies, scale, units]
  stalwart.Certificate: [certified_radii, certified_rate, certified_return, eps, floors, greedy_worst_case,
    largest_deviation, natural, radii, refuted_rate, unproven_because]
  stalwart.Evaluation: [capped, lengths, return_mean, return_std, returns]
  stalwart.Findings: [action_space, advice, agents, env, episodes, masked, observation_space, problems,
    runner, steps, steps_per_second]
  stalwart.InputError: []
  stalwart.Interrupted: []
  stalwart.Policy: [act, action_space, agent, observation_space, outputs, reset, steps]
  stalwart.Policy.act: [observation, mask=, '*stochastic=']
  stalwart.Policy.reset: [seed=]
  stalwart.Run: [agent, device, env, episodes, path, policy, return_mean, return_std, runner, seconds,
    seed, steps, steps_per_second, updates]
  stalwart.RunError: []
  stalwart.Runs: [ci95, iqm, path, runs]
  stalwart.Threat: [eps, scale]
  stalwart.Threat(): [eps, scale=]
  stalwart.attack: [policy, threat, attacks=, '*episodes=', '*seed=', '*env=', '*budget=', '*progress=']
  stalwart.audit: [policies, eps=, '*scale=', '*episodes=', '*seed=', '*env=', '*out=', '*budget=',
    '*progress=']
  stalwart.certify: [policy, threat, '*episodes=', '*seed=', '*env=', '*budget=']
  stalwart.check: [env, config=]
  stalwart.evaluate: [policy, episodes=, '*seed=', '*env=', '*stochastic=']
  stalwart.export: [policy, out]
  stalwart.extend.Actor: [network, rule]
  stalwart.extend.Clock: [decayed, discount, progress, ramp, share_at, step]
  stalwart.extend.Deterministic: [mode, noise, sample, std]
  stalwart.extend.Greedy: [actions, epsilon, mode, noise, sample]
  stalwart.extend.JaxEnv: [action_mask, as_gymnasium, max_episode_steps, observe, reset, step]
  stalwart.extend.OffPolicyAgent: [Config, act, actor, builder, config, critic, init, memory_size,
    network, noise, objection, policy, task, update]
  stalwart.extend.OffPolicyConfig: [batch_steps, dotted_keys, has_bounded_values, parse, rollout_steps]
  stalwart.extend.OnPolicyAgent: [Config, act, actor, builder, config, critic, gradient_steps, init,
    memory_size, network, noise, objection, policy, task, update]
  stalwart.extend.OnPolicyConfig: [batch_steps, dotted_keys, has_bounded_values, parse, rollout_steps]
  stalwart.extend.Rollout: [memory, preprocess, reach, transitions]
  stalwart.extend.Sample: [discount, preprocess, reach, transitions, weight]
  stalwart.extend.Squashed: [gaussian, mode, noise, sample, size]
  stalwart.extend.Stochastic: [choices, log_std, logits, mean, mode, noise, sample]
  stalwart.is_certified: [policy, observations, threat, '*masks=']
  stalwart.landscape: [policy, out=, '*features=', '*seed=', '*env=']
  stalwart.load: [path, '*env=', '*normalizer=', '*trust=', '*network=']
  stalwart.perturb: [policy, observations, threat, attack=, '*masks=', '*seed=']
  stalwart.plot: [paths, '*out=', '*y=', '*x=', '*smooth=', '*group=', '*labels=']
  stalwart.record: [policy, out, episodes=, '*seed=', '*env=', '*stochastic=', '*fps=', '*overlay=',
    '*attack=', '*threat=']
  stalwart.resume: [run, '*steps=', '*env=', '*agent=', '*network=', '*callback=', '*progress=', '*render=',
    '*ray=']
  stalwart.resume_seeds: [runs, '*steps=', '*env=', '*agent=', '*network=', '*progress=', '*ray=']
  stalwart.save: [policy, out]
  stalwart.train: [agent, env, '*steps=', '*episodes=', '*seed=', '*out=', '*config=', '*network=',
    '*callback=', '*progress=', '*render=', '*ray=']
  stalwart.train_seeds: [agent, env, seeds, '*steps=', '*episodes=', '*seed=', '*out=', '*config=',
    '*network=', '*progress=', '*ray=']
  stalwart.watch: [policy, episodes=, '*seed=', '*env=', '*stochastic=', '*fps=', '*attack=', '*threat=']
  stalwart.work: [address, key, '*env=', '*trust=', '*patience=', '*progress=']
