-- A piece of work is stored as "<kind><score>|<payload>". Its kind is r for a request, s for a
-- seed, or b for the spider's own start().
local function pack_work(kind, score, payload) return kind .. score .. '|' .. payload end

local function unpack_work(work)
  local bar = string.find(work, '|', 1, true)
  return string.sub(work, 1, 1), string.sub(work, 2, bar - 1), string.sub(work, bar + 1)
end

-- Return work to where it was taken from, at the end that is read first. Of several start keys, a
-- seed goes to the first, as its turn had come.
local function put_back(work)
  local kind, score, payload = unpack_work(work)
  if kind == 'b' then
    redis.call('HDEL', state, 'start')
  elseif kind == 'r' and call.queue_order == 'priority' then
    -- Equal requests would merge, and a run keeps them all. Pickle ignores what follows its end.
    local is_pickle_of_run = string.find(queue, call.prefix, 1, true) and string.byte(payload) == 128
    if is_pickle_of_run and redis.call('ZSCORE', queue, payload) then
      payload = payload .. redis.call('HINCRBY', state, 'equal_requests', 1)
    end
    redis.call('ZADD', queue, score, payload)
  elseif kind == 'r' then
    redis.call(call.queue_order == 'fifo' and 'RPUSH' or 'LPUSH', queue, payload)
  elseif call.start_type == 'zset' then
    redis.call('ZADD', start_urls, score, payload)
  else
    redis.call(call.start_type == 'set' and 'SADD' or 'LPUSH', start_urls, payload)
  end
end

local function digest_of(work) return redis.sha1hex(select(3, unpack_work(work))) end

local function host_of(address)
  address = string.match(address, '^[%w%.%-_~%%!$&*+=:@%[%]]*')
  address = string.match(address, '^.*@(.*)') or address
  local host = string.match(address, '^%[(.*)%]') or string.match(address, '^[%w%.%-_]*')
  return string.lower(string.match(host, '^(.*[^.])') or '')
end

-- The host of the first URL in a seed, a serialized request or a URL, or '' if it shows none. That is
-- nearly always its site. A worker that finds otherwise parks the work again, under the true one.
-- A request that is not expected to be sent has none, so that no delay or limit holds it back.
local hosts, UNSENT = {}, '_fleet_unsent' -- As in worker/runtime/sites.py.
local function site_in(text)
  local at = string.find(text, '://', 1, true)
  if not at or string.find(text, UNSENT, at, true) then return '' end
  local address = string.sub(text, at + 3, string.find(text, '/', at + 3, true) or -1)
  -- Patterns are slow, and most of a page's links share a site.
  hosts[address] = hosts[address] or string.match(address, '^([%l%d.-]*[%l%d])/') or host_of(address)
  return hosts[address]
end

-- Each site's counters, as sorted sets.
local site_queued, site_pages, site_failed, site_returned = call.prefix .. 'site-queued',
  call.prefix .. 'site-pages', call.prefix .. 'site-failed', call.prefix .. 'site-returned'

local function add_to(counters, site, amount)
  if site == '' then return end
  -- Redis is slow to turn a Lua number into an argument.
  local total = redis.call('ZINCRBY', counters, string.format('%d', amount), site)
  if amount <= 0 and tonumber(total) <= 0 then redis.call('ZREM', counters, site) end
end
