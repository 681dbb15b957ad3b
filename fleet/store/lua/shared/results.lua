-- Each site's recent pages are counted in buckets of this length. See lines.py.
local RATE_BUCKET_MS = 10000

local function count_pages(by_site)
  local bucket = call.prefix .. 'site-rate:' .. math.floor(now / RATE_BUCKET_MS)
  for site, count in pairs(by_site) do
    add_to(site_pages, site, count)
    add_to(bucket, site, count)
    review_budget(site)
  end
  if next(by_site) then redis.call('PEXPIRE', bucket, 2 * RATE_BUCKET_MS) end
end

-- Applying a worker's results. WorkResult in results.py has a constructor for each action below.
-- From `values[2]` on, each is: action, claim id (or ''), number of arguments, then those arguments.
-- `requests` stands for several in a row: their score, and then each one's fingerprint and payload.
-- A result that names a claim is ignored unless the worker still holds that claim.
-- With `may_park`, new requests can go straight to their lines. Follow it with `save_parked`.
local function apply_results(values, filter, may_park)
  local held = held_by(call.job)
  local has_history = redis.call('EXISTS', crash_counts, retried_failures) > 0
  local totals = {finished = 0, pages = 0, succeeded = 0}
  local actions, pages_by_site, requests, items_by_key = {}, {}, new_requests(), {}
  local ended, has_ended, coverage = {}, {}, new_coverage()
  -- The claim that the current result names, and whether the worker holds it.
  local claim, is_held

  local function is_start() return string.sub(claim, 1, 6) == 'start:' end

  local function holds_claim()
    if is_start() then return redis.call('HGET', state, 'start') == call.job .. '/' .. claim end
    return not has_ended[claim] and redis.call('HEXISTS', held, claim) == 1
  end

  local function held_work() return is_start() and pack_work('b', 0, '') or redis.call('HGET', held, claim) end

  local function end_claim() ended[#ended + 1], has_ended[claim], is_held = claim, true, false end

  actions.request = requests.add

  function actions.item(key, item, ...)
    if coverage.admit(1, ...) == 0 then return end
    items_by_key[key] = items_by_key[key] or {}
    table.insert(items_by_key[key], item)
  end

  -- After a crash, another worker runs start() from the top and must not send the same again.
  -- A repeat within one run is intended, as when start() polls a page.
  local function is_new_from_start(content)
    local digest, run = redis.sha1hex(content), string.sub(redis.sha1hex(call.job .. claim), 1, 8)
    local sent_by = redis.call('HGET', start_sent, digest)
    redis.call('HSET', start_sent, digest, run)
    return not sent_by or sent_by == run
  end

  function actions.start_request(fingerprint, score, payload, identity)
    if is_new_from_start(identity or payload) then actions.request(fingerprint, score, payload) end
  end

  function actions.start_item(key, item, ...)
    if is_new_from_start(key .. item) then actions.item(key, item, ...) end
  end

  function actions.start_count(name, digest, ...)
    if is_new_from_start(name .. digest) then actions.count(name, 1, ...) end
  end

  function actions.lost(failure, payload)
    record_failure(failure, payload and payload ~= '' and pack_work('r', 0, payload))
  end

  function actions.count(name, amount, ...)
    amount = coverage.admit(amount, ...)
    if name ~= '' then totals['count:' .. name] = (totals['count:' .. name] or 0) + amount end
  end

  function actions.dropped(cause, url)
    actions.count('dropped:' .. cause, 1)
    if url ~= '' then redirects.add(url, 1, 0) end
  end

  function actions.request_or_dropped(fingerprint, score, payload, cause, url)
    requests.add(fingerprint, score, payload, function() actions.dropped(cause, url) end)
  end

  function actions.excluded(rule) count_excluded(rule, 1) end

  function actions.sent_to_sign_in(url) redirects.add(url, 0, 1) end

  function actions.pause(site, ms, host, probe_ms) hold(site, host, ms, probe_ms) end

  function actions.lift(site, host) lift(site, host) end

  function actions.next_probe(site, slot)
    allow_probe(site, call.host)
    for _, kind in ipairs({'r', 's'}) do bring_another_forward(line_of(site, slot, kind)) end
  end

  function actions.give_up(site, reason) give_up(site, reason) end

  function actions.cookies(id, signs_in, changes) change_cookies(id, signs_in, changes) end

  local writers = {}
  function actions.keep_page(run, writer, number, sample, most)
    if sample == 'empty' and redis.call('EXISTS', call.prefix .. 'coverage') == 1 then return end
    local count = sample ~= '' and redis.call('HINCRBY', state, 'sampled:' .. sample, 1)
    if most ~= '0' and count > tonumber(most) then return end
    local kept = call.prefix .. 'kept:' .. run
    writers[writer] = writers[writer] or redis.call('SADD', kept, writer)
    redis.call('SETBIT', kept .. ':' .. writer, number, 1)
  end

  function actions.stage(part) stage_part(part) end

  function actions.commit() commit_parts() end

  function actions.release()
    put_back(held_work())
    end_claim()
  end

  function actions.park(site, slot)
    park(site, slot, unpack_work(held_work()))
    end_claim()
  end

  local function count_page(outcome, site)
    if outcome ~= 'passed' then
      totals.pages, pages_by_site[site] = totals.pages + 1, (pages_by_site[site] or 0) + 1
    end
    if outcome == 'succeeded' then totals.succeeded = totals.succeeded + 1 end
  end

  function actions.finish_own(outcome, failure, site, payload)
    if outcome == 'failed' then record_failure(failure, payload ~= '' and pack_work('r', 0, payload)) end
    totals.finished = totals.finished + 1
    count_page(outcome, site)
  end

  function actions.park_own(site, slot, score, ticket) park(site, slot, 'r', score, ticket) end

  function actions.discard() end_claim() end

  function actions.begun() redis.call('HSET', state, 'start', 'done') end

  function actions.refusal(sentence) redis.call('HSETNX', state, 'refusal', sentence) end

  function actions.run_alone(sentence)
    actions.refusal(sentence)
    redis.call('HSET', state, 'runs_alone', 1)
  end

  function actions.carried(name, fact, sentence)
    redis.call('HSETNX', state, 'carried:' .. name, fact)
    if redis.call('HGET', state, 'carried:' .. name) ~= fact then actions.run_alone(sentence) end
  end

  function actions.finish(outcome, failure, site)
    if outcome == 'failed' then record_failure(failure, held_work()) end
    totals.finished = totals.finished + 1
    if is_start() then
      redis.call('HSET', state, 'start', 'done')
      if outcome ~= 'failed' then
        redis.call('UNLINK', start_sent)
        redis.call('HDEL', state, 'count:start_errors')
      end
    else
      count_page(outcome, site)
      if has_history then
        local digest = digest_of(held_work())
        redis.call('HDEL', crash_counts, digest)
        redis.call('HDEL', retried_failures, digest)
      end
    end
    end_claim()
  end

  local i, count = 2, 0
  while i <= #values do
    local action, named, last = values[i], values[i + 1], i + 2 + values[i + 2]
    if named ~= '' and named ~= claim then
      claim = named
      is_held = holds_claim()
    end
    local is_accepted = named == '' or is_held
    if is_accepted and action == 'requests' then
      for at = i + 4, last, 2 do requests.add(values[at], values[i + 3], values[at + 1]) end
      count = count + (last - i - 5) / 2
    elseif is_accepted then
      actions[action](unpack(values, i + 3, last))
    end
    i, count = last + 1, count + 1
  end
  requests.save(filter, may_park)
  for key, its_items in pairs(items_by_key) do write_all('RPUSH', key, its_items) end
  write_all('HDEL', held, ended)
  filter.settle(count)
  redirects.save()
  coverage.save()
  count_pages(pages_by_site)
  for name, total in pairs(totals) do
    if total > 0 then redis.call('HINCRBY', state, name, total) end
  end
end
