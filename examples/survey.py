"""A survey with blanks: learn a network, ask with an interval, fill the blanks, draw it and export it.

Writes survey.csv, filled.csv, network.png and network.xdsl in the current folder.
"""

import pgmfast as pf
from pgmfast.demo import clinic_survey

pf.write_table(clinic_survey(), "survey.csv")  # stands in for your own file

fit = pf.BayesianNetworkEstimator(random_state=0).fit("survey.csv")
network = fit.model_
print(network)

given = {"cough": "yes", "season": "winter"}
low, high = fit.interval("flu", given=given, rng=0)
print(f"P(flu | {given}) = {network.query('flu', given)['yes']:.3f} ({low['yes']:.3f} to {high['yes']:.3f})")

pf.write_table(network.impute("survey.csv"), "filled.csv")
pf.plot.network(network, given=given).figure.savefig("network.png")
pf.write_model(network, "network.xdsl")
