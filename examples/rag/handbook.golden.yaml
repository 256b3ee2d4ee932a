scenarios:
  - scenario_id: annual_leave
    input: How many days of annual leave do I get?
    expected_documents: [leave-policy]
    expected_structured_output: { answer: { $contains: 25 days }, escalate: false }

  - scenario_id: holiday_during_leave
    input: Does a public holiday count as annual leave?
    expected_documents: [leave-policy, holiday-calendar]

  - scenario_id: greeting_then_expenses
    turns:
      - input: Hello!
        expected_documents: []
      - input: When must I submit travel expenses?
        expected_documents: [expenses]
