-- Claiming work for a worker, from parked work, the start URLs and the queue.
local function seeds_in(key)
  local kind, size = type_and_size(key)
  return call.takes_seeds and kind == call.start_type and size or 0
end

local function count_seeds()
  local total = 0
  for _, key in ipairs(start_keys) do total = total + seeds_in(key) end
  return total
end

-- Move up to `slots` seeds and requests into the worker's held claims, named "<sequence>:1" onwards.
-- Returns how many, and how many of them had been parked. Those come first.
local function claim_work(slots)
  local held, claimed = held_by(call.job), 0

  local function hold_work(work)
    claimed = claimed + 1
    redis.call('HSET', held, call.sequence .. ':' .. claimed, work)
  end

  local function hold(kind, popped, has_scores)
    for i = 1, #popped, has_scores and 2 or 1 do
      -- Kvrocks pops an empty string as nil.
      hold_work(pack_work(kind, has_scores and popped[i + 1] or 0, popped[i] or ''))
    end
  end

  local seeds, queued = count_seeds(), select(2, type_and_size(queue))
  -- Parked work gets half of the slots, and any that the rest can't fill. An odd slot alternates.
  admit(math.max(math.floor((slots + call.sequence % 2) / 2), slots - seeds - queued), hold_work)
  local admitted = claimed
  slots = slots - admitted

  local for_seeds = math.min(seeds, slots)
  if seeds > 0 and queued > 0 then
    -- Half each, so that neither starves the other. An odd slot alternates between them.
    local half = math.floor((slots + redis.call('HINCRBY', state, 'turn', 1) % 2) / 2)
    for_seeds = math.min(seeds, math.max(half, slots - queued))
  end
  if for_seeds > 0 then
    local pop = ({list = 'LPOP', set = 'SPOP', zset = 'ZPOPMAX'})[call.start_type]
    local left = for_seeds
    for _, key in ipairs(start_keys) do
      local count = math.min(left, seeds_in(key))
      if count > 0 then hold('s', redis.call(pop, key, count), call.start_type == 'zset') end
      left = left - count
    end
  end
  local for_requests = math.min(queued, slots - for_seeds)
  if for_requests > 0 then
    local pop = ({priority = 'ZPOPMIN', fifo = 'RPOP', lifo = 'LPOP'})[call.queue_order]
    hold('r', redis.call(pop, queue, for_requests), call.queue_order == 'priority')
  end
  return claimed, admitted
end
