-- Each event's ambiguity score and its components, most ambiguous first.
SELECT sample, country, strategy, event_id, gold, votes, score, tier,
    label_entropy, confidence_uncertainty, confidence_dispersion, text_cues
FROM ambiguity
WHERE ($tier IS NULL OR tier = $tier)
    AND ($sample IS NULL OR sample = $sample)
    AND ($country IS NULL OR lower(country) = lower($country))
ORDER BY sample, country, strategy, score DESC, event_id;
