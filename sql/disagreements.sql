-- The events on which the models differ most.
SELECT sample, country, strategy, rank, event_id, gold, votes, score, tier
FROM disagreements
WHERE rank <= coalesce($top::INT, 20)
    AND ($sample IS NULL OR sample = $sample)
    AND ($country IS NULL OR lower(country) = lower($country))
ORDER BY sample, country, strategy, rank;
