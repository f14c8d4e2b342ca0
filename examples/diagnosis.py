"""Fault diagnosis: noisy-OR symptoms, the best explanations, and the next test worth its cost."""

import pgmfast as pf

NO_YES = ["no", "yes"]
FAULTS = {"worn bearing": 0.04, "blocked filter": 0.08, "air leak": 0.03, "weak supply": 0.02}
# For each symptom of a pump, the chance that each fault alone brings it about. The numbers are made up.
SYMPTOMS = {
    "low flow": {"blocked filter": 0.85, "air leak": 0.7, "weak supply": 0.6},
    "noise": {"worn bearing": 0.9, "air leak": 0.6},
    "hot casing": {"worn bearing": 0.7, "blocked filter": 0.3, "weak supply": 0.4},
    "bubbles": {"air leak": 0.9},
    "low voltage": {"weak supply": 0.95},
    "metal in oil": {"worn bearing": 0.8},
}
MINUTES = {"hot casing": 1, "bubbles": 2, "low voltage": 5, "metal in oil": 30}

pump = pf.BayesianNetwork(
    [pf.CPT(fault, NO_YES, [1 - chance, chance]) for fault, chance in FAULTS.items()]
    + [pf.NoisyOr(symptom, NO_YES, causes, leak=0.01) for symptom, causes in SYMPTOMS.items()]
)
seen = {"low flow": "yes", "noise": "yes"}

print("The best explanations:")
for explanation in pump.marginal_map(list(FAULTS), given=seen, k=3):
    faults = [fault for fault, state in explanation.assignment.items() if state == "yes"]
    print(f"  {explanation.posterior:.2f}  {' and '.join(faults)}")

tests = pump.value_of_information(list(FAULTS), given=seen, costs=MINUTES)
print("\nTests, by what they tell about the faults in a minute:", tests, sep="\n")

seen[tests[0].variable] = "no"
print(f"\nAfter finding no {tests[0].variable}:")
for fault in FAULTS:
    print(f"  {pump.query(fault, given=seen)['yes']:.2f}  {fault}")

print("\nThe number to check first:", pump.sensitivity({"air leak": "yes"}, given=seen)[0])
