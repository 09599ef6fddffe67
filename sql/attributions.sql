-- The share of notes whose top token is an action, an actor, punctuation or other.
SELECT sample, country, model, strategy, versus, term AS kind,
    estimate, ci_low, ci_high, n
FROM attributions_results
WHERE metric = 'top_token_share'
    AND ($sample IS NULL OR sample = $sample)
    AND ($country IS NULL OR lower(country) = lower($country))
    AND ($model IS NULL OR model = $model)
    AND ($strategy IS NULL OR strategy = $strategy)
ORDER BY sample, country, model, strategy, versus NULLS FIRST, kind;
