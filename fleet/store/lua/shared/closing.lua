-- Scrapy's CLOSESPIDER_* settings, for a crawl as a whole. See the worker's CloseCounts.
-- call.close_limits: those that are set, each by the end of its name in lower case
local close_limits = call.close_limits or {}

-- The clocks begin when a worker finds no other, so the time for which a crawl was stopped is left out.
local function note_progress(is_first_call)
  if not next(close_limits) then return end
  local scraped = counter('count:scraped')
  local begins = is_first_call and redis.call('EXISTS', workers) == 0
  if begins then redis.call('HSET', state, 'opened_at', now) end
  if begins or scraped > counter('scraped_before') then
    redis.call('HSET', state, 'scraped_before', scraped, 'item_at', now, 'pages_at_item', counter('pages'))
  end
end

-- Scrapy's reason for closing is kept, so that it holds for every worker until the next start.
local function note_close_limit()
  if not next(close_limits) then return end
  local figures = {
    itemcount = counter('count:scraped'),
    pagecount = counter('pages') - counter('pages_before_limits'),
    errorcount = counter('count:spider_errors'),
    timeout = (now - counter('opened_at')) / 1000,
    timeout_no_item = (now - counter('item_at')) / 1000,
    pagecount_no_item = counter('pages') - counter('pages_at_item'),
  }
  for name, limit in pairs(close_limits) do
    if figures[name] >= limit then redis.call('HSETNX', state, 'close_limit', 'closespider_' .. name) end
  end
end
