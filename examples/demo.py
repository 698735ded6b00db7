"""Make a ticket router, measure it, explain a prediction and correct it.

The tickets and their queues are model-written. Like a real export, tickets.csv has a blank message, a queue in two
spellings and a wrong label.
"""

from pathlib import Path

from hf_retrieval_cls import evaluate_model, fit

HERE = Path(__file__).parent


def main() -> None:
    model = fit(HERE / "tickets.csv", quality="instant")
    result = evaluate_model(model, HERE / "held_out.csv")
    print(f"\nHeld-out accuracy: {result['accuracy']:.1%} on {result['rows']} tickets\n")

    text = "You billed my card two times this week"
    prediction = model.explain(text)
    print(f"{text!r} -> {prediction.label} ({prediction.score:.0%}), because of:")
    for neighbor in prediction.neighbors:
        print(f"  {neighbor.weight:4.0%}  {neighbor.id}  {neighbor.label}: {neighbor.text}")

    text = "Could someone give our team a demo next week?"
    print(f"\n{text!r} -> {model.predict(text)[0].label}")
    model.add_examples(
        ["Can we book a product demo?", "I'd like to talk to someone about a trial for 200 people"], "Sales"
    )
    print(f"With two examples of a new queue, and no training -> {model.predict(text)[0].label}")


if __name__ == "__main__":
    main()
