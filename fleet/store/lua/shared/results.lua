-- Applying a worker's results. Each is (action, claim, a, b, c), and one that names a claim is
-- refused unless the worker still holds it.
local function apply_results(first_argument, filter)
  local held = held_by(call.job)
  local has_history = redis.call('EXISTS', strikes, notes) > 0
  local totals = {finished = 0, pages = 0, succeeded = 0}
  local actions = {}

  local function is_start(claim) return string.sub(claim, 1, 6) == 'start:' end

  function actions.request(_, fingerprint, score, payload)
    if fingerprint ~= '' and not filter.add(fingerprint) then return end
    if call.queue_order == 'priority' then
      redis.call('ZADD', queue, score, payload)
    else
      redis.call('LPUSH', queue, payload)
    end
  end

  function actions.item(_, key, item) redis.call('RPUSH', key, item) end

  -- After a crash another worker runs start() from the top, and must not send the same again.
  -- A repeat within one run is meant, as when start() polls a page.
  local function is_new_from_start(content, claim)
    local digest, run = redis.sha1hex(content), string.sub(redis.sha1hex(call.job .. claim), 1, 8)
    local sent_by = redis.call('HGET', start_sent, digest)
    redis.call('HSET', start_sent, digest, run)
    return not sent_by or sent_by == run
  end

  function actions.start_request(work, fingerprint, score, payload, claim)
    if is_new_from_start(payload, claim) then actions.request(work, fingerprint, score, payload) end
  end

  function actions.start_item(work, key, item, _, claim)
    if is_new_from_start(key .. item, claim) then actions.item(work, key, item) end
  end

  function actions.lost(_, description) record_failure(description) end

  function actions.release(work, _, _, _, claim)
    redis.call('HDEL', held, claim)
    put_back(work)
  end

  function actions.park(work, site, _, _, claim)
    redis.call('HDEL', held, claim)
    park(site, work)
  end

  function actions.pause(_, site, ms) pause(site, ms) end

  function actions.finish(work, outcome, description, _, claim)
    if outcome == 'failed' then record_failure(description, work) end
    totals.finished = totals.finished + 1
    if is_start(claim) then
      redis.call('HSET', state, 'start', 'done')
      if outcome ~= 'failed' then redis.call('UNLINK', start_sent) end
      return
    end
    redis.call('HDEL', held, claim)
    if outcome ~= 'passed' then totals.pages = totals.pages + 1 end
    if outcome == 'succeeded' then totals.succeeded = totals.succeeded + 1 end
    if has_history then
      redis.call('HDEL', strikes, digest_of(work))
      redis.call('HDEL', notes, digest_of(work))
    end
  end

  local function work_of(claim)
    if not is_start(claim) then return redis.call('HGET', held, claim) end
    local is_mine = redis.call('HGET', state, 'start') == call.job .. '/' .. claim
    return is_mine and pack_work('b', 0, '')
  end

  local last_claim, work
  for i = first_argument, #ARGV, 5 do
    local action, claim = ARGV[i], ARGV[i + 1]
    if claim ~= '' and claim ~= last_claim then last_claim, work = claim, work_of(claim) end
    if claim == '' or work then actions[action](work, ARGV[i + 2], ARGV[i + 3], ARGV[i + 4], claim) end
    if action == 'finish' or action == 'release' or action == 'park' then last_claim = nil end
  end
  filter.settle((#ARGV - first_argument + 1) / 5)
  for name, total in pairs(totals) do
    if total > 0 then redis.call('HINCRBY', state, name, total) end
  end
end
