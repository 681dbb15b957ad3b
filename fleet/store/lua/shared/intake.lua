-- The intake is the start URLs and the shared queue. All work arrives there, from anyone, and a crawl
-- that uses lines sorts it into them.
-- Either takes Redis a few milliseconds.
local SORTED_PER_CALL, SORTED_BYTES_PER_CALL = 250, 2 * 1024 * 1024

local function seeds_in(key)
  local kind, size = type_and_size(key)
  return call.takes_seeds and kind == call.start_type and size or 0
end

local function count_seeds()
  local total = 0
  for _, key in ipairs(start_keys) do total = total + seeds_in(key) end
  return total
end

local function count_requests() return (select(2, type_and_size(queue))) end

local function pop_seed()
  local number = 1
  while number < #start_keys and seeds_in(start_keys[number]) == 0 do number = number + 1 end
  local pop = ({list = 'LPOP', set = 'SPOP', zset = 'ZPOPMAX'})[call.start_type]
  local popped = redis.call(pop, start_keys[number], 1)
  local score = popped[2] or (1 - number) / 1000 -- In a line too, an earlier key's seeds go first.
  if call.start_type == 'list' and counter('urgent_seeds') > 0 then
    score = 1
    redis.call('HINCRBY', state, 'urgent_seeds', -1)
  end
  return 's', score, popped[1] or '' -- Kvrocks pops an empty string as nil.
end

-- A LIFO queue is sorted from its oldest end, as each request then goes ahead of the last.
local function pop_requests(count, is_for_a_line, receive)
  local pop = ({priority = 'ZPOPMIN', fifo = 'RPOP', lifo = is_for_a_line and 'RPOP' or 'LPOP'})
  local popped, has_scores = redis.call(pop[call.queue_order], queue, count), call.queue_order == 'priority'
  for i = 1, #popped, has_scores and 2 or 1 do
    if receive('r', has_scores and popped[i + 1] or '0', popped[i] or '') then return true end
  end
end

-- Give `receive` the kind, score and payload of up to `count` from the intake. Seeds and requests get
-- half each, so that neither starves the other. Those for a line are read one at a time, as they may be
-- of any size, and only until `receive` returns true. Returns whether any are left.
local function take_from_intake(count, is_for_a_line, receive)
  local seeds, requests = count_seeds(), count_requests()
  local for_seeds = math.min(seeds, count)
  if seeds > 0 and requests > 0 then -- An odd one alternates between them.
    local half = math.floor((count + redis.call('HINCRBY', state, 'turn', 1) % 2) / 2)
    for_seeds = math.min(seeds, math.max(half, count - requests))
  end
  local total = math.min(count, seeds + requests)
  for _ = 1, for_seeds do
    if receive(pop_seed()) then return true end
  end
  local at_once = is_for_a_line and 1 or math.max(total - for_seeds, 1)
  for _ = for_seeds + 1, total, at_once do
    if pop_requests(at_once, is_for_a_line, receive) then return true end
  end
  return seeds + requests > total
end

local function sort_intake()
  local bytes = 0
  local is_more_left = take_from_intake(SORTED_PER_CALL, true, function(kind, score, payload)
    park(site_in(payload), '', kind, score, payload)
    bytes = bytes + #payload + 1
    return bytes > SORTED_BYTES_PER_CALL
  end)
  save_parked()
  if bytes > 0 then redis.call('UNLINK', site_returned) end
  return is_more_left
end

local function survey(key, size)
  if size > SORTED_PER_CALL then return use_lines() end
  local kind, bytes = type_of(key), 0
  local members = kind == 'set' and redis.call('SMEMBERS', key)
  for i = 0, size - 1 do
    if uses_lines then return end
    local payload = members and members[i + 1]
      or redis.call(kind == 'list' and 'LRANGE' or 'ZRANGE', key, i, i)[1] or ''
    notice_site_of(payload)
    bytes = bytes + #payload
    if bytes > SORTED_BYTES_PER_CALL then use_lines() end
  end
end

-- Someone other than a worker may have added work for a second site. If there is too much to look
-- through, it is sorted.
local function survey_intake()
  if redis.call('EXISTS', parked_sites) == 1 then use_lines() end
  if uses_lines then return end
  local seeds, requests = count_seeds(), count_requests()
  if seeds > counter('surveyed_seeds') then
    for _, key in ipairs(start_keys) do survey(key, seeds_in(key)) end
  end
  if requests > counter('surveyed_requests') then survey(queue, requests) end
end

local function note_intake()
  if uses_lines then return end
  redis.call('HSET', state, 'surveyed_seeds', count_seeds(), 'surveyed_requests', count_requests())
end

return count_seeds, take_from_intake, sort_intake, survey_intake, note_intake
