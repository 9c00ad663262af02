"""How rarely a verdict may be `found` by chance."""

#: For a whole campaign. Each test divides it among all that it tried: samples, orders, hypotheses, models
#: and looks at the data. For one sample of a t-test it gives the customary threshold, |t| of about 4.5.
FALSE_ALARM = 1e-5
#: Evidence that luck gives more rarely than this is no finding yet, but it rules out `none`.
SUSPICION = 1e-3
