-- Events grouped by the families of edits that flip them, and by ambiguity tier.
-- None flips a robust event.
SELECT sample, country, model, strategy, tier, cluster, count(*) AS events
FROM clusters
LEFT JOIN (SELECT sample, country, strategy, event_id, tier FROM ambiguity)
    USING (sample, country, strategy, event_id)
WHERE ($sample IS NULL OR sample = $sample)
    AND ($country IS NULL OR lower(country) = lower($country))
    AND ($model IS NULL OR model = $model)
    AND ($strategy IS NULL OR strategy = $strategy)
GROUP BY ALL
ORDER BY sample, country, model, strategy, tier, events DESC, cluster;
