-- How often the items' fields are filled, and which items are repeats. See coverage.py.
-- Counting field by field would cost every call a command for each field. So a call only appends
-- its items' shapes to a log, which is folded into the summary after every so many items.
local coverage_key, coverage_log = call.prefix .. 'coverage', call.prefix .. 'coverage-log'

-- Returns the summary with the log added to it, and the log's own counts as the first of `recent`.
local function folded_coverage()
  local MAX_FIELDS, MAX_URLS, RECENT_ITEMS = 200, 3, 500
  local stored = redis.call('HGET', coverage_key, 'summary')
  local summary = stored and cjson.decode(stored)
    or {items = 0, fields = 0, is_cut = false, filled = {}, lacking = {}, urls = {}, recent = {}}
  local log, batch = redis.call('LRANGE', coverage_log, 0, -1), {items = 0, filled = {}}
  local shapes, items_with, filled_in = {}, {}, {}
  for i = 1, #log, 3 do
    local shape = log[i + 1]
    if not items_with[shape] then table.insert(shapes, shape) end
    items_with[shape], batch.items = (items_with[shape] or 0) + log[i], batch.items + log[i]
  end

  for _, shape in ipairs(shapes) do
    local filled = {}
    for mark, name in string.gmatch(shape, '(.)([^\n]*)\n') do
      if not summary.filled[name] then
        if mark == 'F' or mark == 'E' or mark ~= '~' and summary.fields < MAX_FIELDS then
          summary.filled[name], summary.fields = 0, summary.fields + 1
          summary.lacking[name] = summary.urls -- No earlier item had it.
        else
          summary.is_cut = true
        end
      end
      if summary.filled[name] then
        filled[name] = mark == 'f' or mark == 'F'
        batch.filled[name] = (batch.filled[name] or 0) + (filled[name] and items_with[shape] or 0)
      end
    end
    filled_in[shape] = filled
  end

  local function latest_urls(earlier, lacked)
    local urls, is_listed = {}, {[''] = true}
    local function add(url)
      if not is_listed[url] and #urls < MAX_URLS then urls[#urls + 1], is_listed[url] = url, true end
    end
    for i = #log, 3, -3 do
      if #urls == MAX_URLS then break end
      if not (lacked and filled_in[log[i - 1]][lacked]) then add(log[i]) end
    end
    for _, url in ipairs(earlier) do add(url) end
    return urls
  end

  for name, total in pairs(summary.filled) do
    local count = batch.filled[name] or 0
    summary.filled[name] = total + count
    if count < batch.items then summary.lacking[name] = latest_urls(summary.lacking[name], name) end
  end
  local recent, items = {batch}, batch.items
  for _, earlier in ipairs(summary.recent) do
    if items < RECENT_ITEMS then recent[#recent + 1], items = earlier, items + earlier.items end
  end
  summary.items, summary.urls, summary.recent = summary.items + batch.items, latest_urls(summary.urls), recent
  return summary
end

-- Gathers one call's items. Follow the last `admit` with `save`.
local function new_coverage()
  local ITEMS_PER_FOLD = 100
  local log, items, repeated, coverage = {}, 0, 0, {}

  -- Returns how many of these like items are to be kept. Without a shape, they are counted elsewhere.
  function coverage.admit(amount, identity, shape, url)
    local kept = tonumber(amount)
    if (identity or '') ~= '' then kept = redis.call('SADD', call.prefix .. 'unique', identity) end
    if shape then repeated = repeated + amount - kept end
    if shape and kept > 0 then
      items, log[#log + 1], log[#log + 2], log[#log + 3] = items + kept, tostring(kept), shape, url
    end
    return kept
  end

  function coverage.save()
    if repeated > 0 then redis.call('HINCRBY', state, 'repeated', repeated) end
    if items == 0 then return end
    write_all('RPUSH', coverage_log, log)
    if redis.call('HINCRBY', coverage_key, 'logged', items) >= ITEMS_PER_FOLD then
      redis.call('HSET', coverage_key, 'summary', cjson.encode(folded_coverage()), 'logged', 0)
      redis.call('DEL', coverage_log)
    end
  end

  return coverage
end

return folded_coverage, new_coverage
