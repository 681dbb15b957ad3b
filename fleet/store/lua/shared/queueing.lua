-- New requests, on their way through the dupefilter into the shared queue or their sites' lines.
-- Parking this many takes Redis a few milliseconds, even if each is for another site.
local parks_left = 500

local function enqueue(scores, payloads, may_park)
  for i = 1, #payloads do notice_site_of(payloads[i]) end
  local is_by_priority, parked, queued = call.queue_order == 'priority', 0, {}
  -- A list's order would be lost if they passed those that are still to be sorted.
  if may_park and uses_lines and (is_by_priority or redis.call('EXISTS', queue) == 0) then
    parked = math.min(#payloads, parks_left)
    parks_left = parks_left - parked
  end
  for i = 1, parked do park(site_in(payloads[i]), '', 'r', is_by_priority and scores[i] or '0', payloads[i]) end
  for i = parked + 1, #payloads do
    if is_by_priority then queued[#queued + 1] = scores[i] end
    queued[#queued + 1] = payloads[i]
  end
  write_all(is_by_priority and 'ZADD' or 'LPUSH', queue, queued)
end

-- Gathers requests, so that they take a few commands in all. One with no fingerprint is always queued.
local function new_requests()
  local fingerprints, scores, payloads, if_duplicate, count = {}, {}, {}, {}, 0
  local requests = {}

  function requests.add(fingerprint, score, payload, on_duplicate)
    count = count + 1
    fingerprints[count], scores[count], payloads[count] = fingerprint, score, payload
    if on_duplicate then if_duplicate[count] = on_duplicate end
  end

  -- Equal requests would merge in a priority queue, but not in a line. Scrapy's own keeps them all.
  local unfiltered = {}
  local function is_repeat(payload)
    if not (call.keeps_repeats and call.queue_order == 'priority') then return false end
    local is_known = unfiltered[payload] or redis.call('ZSCORE', queue, payload)
    unfiltered[payload] = true
    return is_known
  end

  function requests.save(filter, may_park)
    if count == 0 then return end
    local filtered, kept = {}, 0
    for i = 1, count do
      if fingerprints[i] ~= '' then filtered[#filtered + 1] = fingerprints[i] end
    end
    local is_new = filter.add(filtered)
    for i = 1, count do
      local fingerprint, score, payload = fingerprints[i], scores[i], payloads[i]
      payloads[i] = nil
      if fingerprint == '' and is_repeat(payload) then
        park(site_in(payload), '', 'r', score, payload)
      elseif fingerprint == '' or is_new[fingerprint] then
        kept = kept + 1
        is_new[fingerprint], scores[kept], payloads[kept] = false, score, payload
      elseif if_duplicate[i] then
        if_duplicate[i]()
      end
    end
    enqueue(scores, payloads, may_park)
  end

  return requests
end

return new_requests
